"""The keys of run files. docs/run-files.md describes them for users."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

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
from hpcfg.sky.instrument import Bands


def _anchored(path: Path, info: ValidationInfo) -> Path:
    return (info.context / path.expanduser()).resolve() if info.context else path


def _known_unit(text: str) -> str:
    if parse_unit(text) is None:
        raise ValueError(f"unknown units {text!r}; write them like {EXAMPLES}")
    return text


def _distinct(values: list[Any]) -> list[Any]:
    if not values or len(set(values)) < len(values):
        raise ValueError("list at least one value, and each only once")
    return values


OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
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
    name: Literal["low"]
    seed: Seed = 0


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
    r: Annotated[list[Annotated[float, Field(ge=0, le=10)]], OneOrMore, AfterValidator(_distinct)] = [0]


class Instrument(Section):
    bands: Annotated[list[Bands], OneOrMore, AfterValidator(_distinct)]


class ChannelTable(Section):
    frequency_ghz: Frequency
    fwhm_arcmin: Fwhm
    depth_uk_arcmin: PositiveFloat
    ell_knee: NonNegativeFloat = 0
    alpha_knee: Annotated[float, Field(ge=0, le=10)] = 0
    map: MapFile | None = None
    foreground: MapFile | None = None

    @model_validator(mode="after")
    def _knee_has_a_slope(self) -> Self:
        if self.ell_knee and not self.alpha_knee:
            raise ValueError("ell_knee needs a slope; set alpha_knee")
        return self


class Fit(Section):
    bin_edges: Annotated[list[Multipole], Field(min_length=2, max_length=201)] = [31, 62, 93, 124, 155, 186]
    separation: Literal["template", "pure"] = "template"
    model: Literal["blind"] = "blind"
    n_fg: int = 2
    chains: Annotated[int, Field(ge=2, le=64)] = 4
    warmup: Annotated[int, Field(ge=20, le=100_000)] = 100
    draws: Annotated[int, Field(ge=20, le=100_000)] = 1000

    @field_validator("bin_edges")
    @classmethod
    def _rising(cls, edges: list[int]) -> list[int]:
        if any(low >= high for low, high in pairwise(edges)):
            raise ValueError("list the edges in rising order")
        return edges


class Output(Section):
    observed_maps: Annotated[list[Annotated[int, Field(ge=0)]], OneOrMore] = []


class SmicaRun(Run):
    FREE_KEYS = (*Run.FREE_KEYS, "output")

    calibration_realizations: Annotated[Count, Field(ge=10)] = 400
    patch: Patch
    cmb: Cmb = Cmb()
    instrument: Instrument | None = None
    fit: Fit = Fit()
    output: Output = Output()
    channel: Annotated[list[ChannelTable], Field(max_length=64)] = []

    @property
    def observed(self) -> list[MapFile]:
        return [channel.map for channel in self.channel if channel.map]

    @property
    def foregrounds(self) -> list[MapFile]:
        return [channel.foreground for channel in self.channel if channel.foreground]

    @model_validator(mode="after")
    def _one_instrument_and_one_sky(self) -> Self:
        if bool(self.channel) == bool(self.instrument):
            raise ValueError("give either [[channel]] tables or instrument.bands")
        given = [files for files in (self.observed, self.foregrounds) if files]
        if len(given) + bool(self.sky) != 1 or any(len(files) < len(self.channel) for files in given):
            raise ValueError("give one sky: map in every channel, foreground in every channel, or sky.name")
        if self.observed and self.output.observed_maps:
            raise ValueError("output.observed_maps is for simulation studies; remove it")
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

    @model_validator(mode="after")
    def _one_description(self) -> Self:
        if (self.file is None) == (self.latitude_deg is None):
            raise ValueError("give either file or latitude_deg")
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
        return self


SCHEMAS: dict[str, type[Run]] = {"smica": SmicaRun, "biposh": BiposhRun}
