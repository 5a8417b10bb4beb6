"""The keys of a SMICA run file."""

from itertools import pairwise, product
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    field_validator,
    model_validator,
)

from hpcfg.files.schema.common import (
    ComponentCount,
    Count,
    Distinct,
    FilePath,
    Frequency,
    Fwhm,
    MapFile,
    Multipole,
    OneOrMore,
    Run,
    Section,
    SkyName,
    Taper,
    as_list,
)
from hpcfg.names import DEFAULT_MODEL, FEWEST_DRAWS, Bands, ModelName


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
        counted = isinstance(table, dict) and "auto" in as_list(table.get("n_fg"))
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
