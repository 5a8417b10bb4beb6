"""The keys of a BipoSH run file."""

from typing import Annotated, Any, Self

from pydantic import (
    Field,
    PositiveFloat,
    model_validator,
)

from hpcfg.files.schema.common import (
    Count,
    FileDetails,
    FilePath,
    Frequency,
    Fwhm,
    MapFile,
    Multipole,
    OneOrMore,
    Run,
    Section,
    Taper,
)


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
