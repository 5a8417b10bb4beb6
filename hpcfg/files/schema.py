"""The keys of run files. docs/run-files.md describes them for users."""

from itertools import pairwise, product
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from hpcfg.files.units import EXAMPLES, parse_unit
from hpcfg.names import DEFAULT_MODEL, FEWEST_DRAWS, Bands, ModelName


def _anchored(path: Path, info: ValidationInfo) -> Path:
    return (info.context / path.expanduser()).resolve() if info.context else path


def _known_unit(text: str) -> str:
    if parse_unit(text) is None:
        raise ValueError(f"unknown units {text!r}; write them like {EXAMPLES}")
    return text


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _count_or_auto(value: Any) -> Any:
    if value != "auto" and not (type(value) is int and value >= 1):
        raise ValueError(f'{value!r} is no number of components; give 1 or more, or "auto"')
    return value


def _distinct(values: list[Any]) -> list[Any]:
    if not values or len(set(values)) < len(values):
        raise ValueError("list at least one value, and each only once")
    return values


Distinct = AfterValidator(_distinct)
OneOrMore = BeforeValidator(_as_list)
FilePath = Annotated[Path, AfterValidator(_anchored)]
Units = Annotated[str, AfterValidator(_known_unit)]
Coordinates = Annotated[
    Literal["galactic", "equatorial", "ecliptic"],
    BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name),
]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Count = Annotated[int, Field(ge=2, le=1_000_000)]
Multipole = Annotated[int, Field(ge=2, le=3000)]
Frequency = Annotated[float, Field(ge=1, le=3000)]
Fwhm = Annotated[float, Field(ge=0, le=600)]
SkyName = Annotated[str, Field(pattern=r"^\w+(\+\w+)*$")]
ComponentCount = Annotated[int | Literal["auto"], BeforeValidator(_count_or_auto)]
Taper = Annotated[float, Field(gt=0, le=45)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class MapDefaults(Section):
    """For files that do not say so themselves."""

    coordinates: Coordinates | None = None
    units: Units | None = None
    pixel_window: bool = True


class FileDetails(Section):
    """What is known of one very file. Its header must not contradict it."""

    column: str | None = None
    units: Units | None = None
    coordinates: Coordinates | None = None
    ordering: Literal["ring", "nested"] | None = None


class MapFile(FileDetails):
    file: FilePath

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str) else value


class Sky(Section):
    name: Annotated[list[SkyName], OneOrMore, Distinct]
    seed: Annotated[list[Seed], OneOrMore, Distinct] = [0]


class Run(Section):
    """The keys that both campaigns have."""

    FREE_KEYS: ClassVar[tuple[str, ...]] = ("realizations", "device", "threads")  # may change on a rerun

    seed: Seed = 0
    realizations: Count = 96
    device: Literal["auto", "cpu", "gpu"] = "auto"
    threads: Annotated[int, Field(ge=1)] | None = None
    nside: Literal[32, 64, 128, 256, 512, 1024, 2048] | None = None
    maps: MapDefaults = MapDefaults()
    sky: Sky | None = None


class Patch(Section):
    """A hits map, or a scan. The scan's defaults are the SMICA paper's."""

    hits: MapFile | None = None
    ra_deg: float = 10
    dec_deg: Annotated[float, Field(ge=-90, le=90)] = -45
    field_of_view_deg: Annotated[float, Field(gt=0, le=180)] = 29
    scan_deg: tuple[Annotated[float, Field(gt=0, le=360)], Annotated[float, Field(ge=0, le=180)]] = (90, 5)
    apodize_deg: Taper = 3

    @model_validator(mode="after")
    def _scan_stops_at_the_pole(self) -> Self:
        if abs(self.dec_deg) + self.scan_deg[1] / 2 >= 90:
            raise ValueError("the scan reaches the pole; lower dec_deg or scan_deg, or give hits")
        return self


class Cmb(Section):
    a_lens: Annotated[float, Field(ge=0, le=10)] = 1
    a_lens_sigma: NonNegativeFloat = 0
    r: Annotated[list[Annotated[float, Field(ge=0, le=10)]], OneOrMore, Distinct] = [0]

    @model_validator(mode="after")
    def _prior_stays_positive(self) -> Self:
        if self.a_lens_sigma > self.a_lens:
            raise ValueError("the prior on a_lens reaches far below 0; keep a_lens_sigma under a_lens")
        return self


class Instrument(Section):
    bands: Annotated[list[Bands], OneOrMore, Distinct]


class ChannelTable(Section):
    frequency_ghz: Frequency
    fwhm_arcmin: Fwhm
    depth_uk_arcmin: PositiveFloat
    ell_knee: NonNegativeFloat = 0
    alpha_knee: Annotated[float, Field(ge=0, le=10)] = 0
    bandpass: FilePath | None = None
    map: MapFile | None = None
    foreground: MapFile | None = None

    @model_validator(mode="after")
    def _knee_has_a_slope(self) -> Self:
        if self.ell_knee and not self.alpha_knee:
            raise ValueError("ell_knee needs a slope; set alpha_knee")
        return self


class ModelChoice(NamedTuple):
    model: ModelName
    n_fg: int | Literal["auto"]


class Fit(Section):
    bin_edges: Annotated[list[Multipole], Field(min_length=2, max_length=201)] = [31, 62, 93, 124, 155, 186]
    separation: Literal["template", "pure"] = "template"
    mode_count: Literal["calibrated", "paper"] = "calibrated"
    model: Annotated[list[ModelName], OneOrMore, Distinct] = [DEFAULT_MODEL]
    n_fg: Annotated[list[ComponentCount], OneOrMore, Distinct] = [2]
    chains: Annotated[int, Field(ge=2, le=64)] = 4
    warmup: Annotated[int, Field(ge=20, le=100_000)] = 200
    draws: Annotated[int, Field(ge=20, le=100_000)] = 1000

    @property
    def choices(self) -> list[ModelChoice]:
        return [ModelChoice(*each) for each in product(self.model, self.n_fg)]

    @model_validator(mode="before")
    @classmethod
    def _auto_is_blind(cls, table: Any) -> Any:
        counted = isinstance(table, dict) and "auto" in _as_list(table.get("n_fg"))
        return {"model": "blind", **table} if counted else table

    @model_validator(mode="after")
    def _can_succeed(self) -> Self:
        if "auto" in self.n_fg and self.model != ["blind"]:
            raise ValueError('n_fg = "auto" counts blind components; set model = "blind"')
        if self.chains * self.draws < FEWEST_DRAWS:
            raise ValueError(f"so few draws cannot converge; raise chains x draws to {FEWEST_DRAWS}")
        return self

    @field_validator("bin_edges")
    @classmethod
    def _rising(cls, edges: list[int]) -> list[int]:
        if any(low >= high for low, high in pairwise(edges)):
            raise ValueError("list the edges in rising order")
        return edges


class Output(Section):
    observed_maps: Annotated[list[Annotated[int, Field(ge=0)]], OneOrMore] = []


class Skip(Section):
    """The cells of a grid that match in every key that is given."""

    sky: Annotated[list[SkyName], OneOrMore] = []
    bands: Annotated[list[Bands], OneOrMore] = []
    r: Annotated[list[float], OneOrMore] = []
    model: Annotated[list[ModelName], OneOrMore] = []
    n_fg: Annotated[list[ComponentCount], OneOrMore] = []

    def matches(self, **cell: object) -> bool:
        return all(cell[key] in values for key, values in self if values)


class PublishedBandPowers(Section):
    dataset: FilePath
    modes: list[PositiveFloat]


class SmicaRun(Run):
    FREE_KEYS = (*Run.FREE_KEYS, "output")

    calibration_realizations: Annotated[Count, Field(ge=10)] = 400
    patch: Patch | None = None
    band_powers: PublishedBandPowers | None = None
    cmb: Cmb = Cmb()
    instrument: Instrument | None = None
    fit: Fit = Fit()
    output: Output = Output()
    skip: list[Skip] = []
    channel: Annotated[list[ChannelTable], Field(max_length=64)] = []

    @property
    def observed(self) -> list[MapFile]:
        return [channel.map for channel in self.channel if channel.map]

    @property
    def foregrounds(self) -> list[MapFile]:
        return [channel.foreground for channel in self.channel if channel.foreground]

    @model_validator(mode="after")
    def _one_instrument_and_one_sky(self) -> Self:
        if self.band_powers:
            if self.channel or self.instrument or self.sky or self.patch or self.output.observed_maps:
                raise ValueError(
                    "band_powers brings its own channels and sky; remove the tables that describe maps"
                )
            return self
        if self.patch is None:
            raise ValueError("patch is missing; add a [patch] table with hits, or with a scan")
        if bool(self.channel) == bool(self.instrument):
            raise ValueError("give either [[channel]] tables or instrument.bands")
        given = [files for files in (self.observed, self.foregrounds) if files]
        if len(given) + bool(self.sky) != 1 or any(len(files) < len(self.channel) for files in given):
            raise ValueError("give one sky: map in every channel, foreground in every channel, or sky.name")
        if self.observed and (self.output.observed_maps or self.skip):
            raise ValueError("output.observed_maps and skip are for simulation studies; remove them")
        if max(self.output.observed_maps, default=0) >= self.realizations:
            raise ValueError("output.observed_maps counts from 0; keep it under realizations")
        return self


class Data(Section):
    splits: tuple[MapFile, MapFile] | None = None
    frequency_ghz: Frequency
    fwhm_arcmin: Fwhm


class Noise(Section):
    """Of each split."""

    covariance: Annotated[list[MapFile], OneOrMore, Field(max_length=2)] = []
    depth_uk_arcmin: PositiveFloat | None = None
    hits: MapFile | None = None
    variance_scale: PositiveFloat = 1

    @model_validator(mode="after")
    def _one_description(self) -> Self:
        if bool(self.covariance) == bool(self.depth_uk_arcmin) or (self.covariance and self.hits):
            raise ValueError("give either covariance, or depth_uk_arcmin with or without hits")
        return self


class Mask(FileDetails):
    file: FilePath | None = None
    latitude_deg: Annotated[float, Field(ge=0, lt=90)] | None = None
    apodize_deg: Taper = 6

    @property
    def source(self) -> MapFile | None:
        details = self.model_dump(include=set(FileDetails.model_fields))
        return MapFile(file=self.file, **details) if self.file else None

    @model_validator(mode="before")
    @classmethod
    def _from_file_table(cls, table: Any) -> Any:
        return (
            {**table, **table["file"]}
            if isinstance(table, dict) and isinstance(table.get("file"), dict)
            else table
        )

    @model_validator(mode="after")
    def _one_description(self) -> Self:
        if (self.file is None) == (self.latitude_deg is None):
            raise ValueError("give either file or latitude_deg")
        if self.file is None and (details := self.model_fields_set & set(FileDetails.model_fields)):
            raise ValueError(
                f"latitude_deg is a Galactic cut, with no file to describe; remove {details.pop()}"
            )
        return self


class EstimatorTable(Section):
    ell: tuple[Multipole, Multipole] = (40, 370)
    taper: Annotated[int, Field(ge=0)] = 50
    max_L: Annotated[int, Field(ge=1, le=256)] = 64
    smoothing_deg: Annotated[float, Field(ge=0, le=45)] = 0

    @model_validator(mode="after")
    def _band_is_wide_enough(self) -> Self:
        if self.ell[1] - self.ell[0] < max(2 * self.taper, 4) or self.max_L > self.ell[1]:
            raise ValueError(
                "ell must rise by twice the taper or more, and end above max_L; widen it or lower those"
            )
        return self


class Dust(Section):
    beta: Annotated[float, Field(ge=0, le=4)] = 1.59
    temperature_k: Annotated[float, Field(ge=3, le=1000)] = 19.6


class BiposhRun(Run):
    FREE_KEYS = (*Run.FREE_KEYS, "estimator.smoothing_deg")

    realizations: Count = 200
    data: Data
    noise: Noise
    mask: Mask
    estimator: EstimatorTable = EstimatorTable()
    dust: Dust = Dust()

    @model_validator(mode="after")
    def _one_sky(self) -> Self:
        if bool(self.data.splits) == bool(self.sky):
            raise ValueError("give either data.splits, or sky.name to simulate them")
        if self.sky and len(self.sky.name) * len(self.sky.seed) > 1:
            raise ValueError("BipoSH takes one sky; give a single sky.name and sky.seed")
        return self


SCHEMAS: dict[str, type[Run]] = {"smica": SmicaRun, "biposh": BiposhRun}
