"""The keys of a SMICA run's channels."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from hpcfg.files.schema.common import FilePath, Frequency, Fwhm, MapFile, Section
from hpcfg.files.schema.patterns import FilePattern, fields_of, files_of

PriorWidth = Annotated[float, Field(ge=0, le=0.5)]


class SimulationFiles(Section):
    """One channel's own simulations, which have been through all that its map has."""

    scalar: FilePattern | None = None
    tensor: FilePattern | None = None
    noise: FilePattern | None = None

    @model_validator(mode="after")
    def _skies_come_in_pairs(self) -> Self:
        if bool(self.scalar) != bool(self.tensor):
            raise ValueError("the transfer function needs tensor, and the leakage scalar; give both")
        if "split" in fields_of(f"{self.scalar}{self.tensor}"):
            raise ValueError("only noise has splits; take {split} out of scalar and tensor")
        return self


class ChannelTable(Section):
    frequency_ghz: Frequency
    fwhm_arcmin: Fwhm | None = None
    beam: FilePath | None = None
    transfer: FilePath | None = None
    depth_uk_arcmin: PositiveFloat
    ell_knee: NonNegativeFloat = 0
    alpha_knee: Annotated[float, Field(ge=0, le=10)] = 0
    gain_sigma: PriorWidth = 0
    bandpass: FilePath | None = None
    hits: MapFile | None = None
    map: MapFile | None = None
    splits: Annotated[list[MapFile], Field(min_length=2, max_length=32)] | None = None
    foreground: MapFile | None = None
    simulations: SimulationFiles = SimulationFiles()

    @property
    def observed(self) -> list[MapFile]:
        return self.splits or ([self.map] if self.map else [])

    def simulated(self) -> dict[str, list[tuple[Path, ...]]]:
        """The files [simulation][split] of each kind, as far as they are all there."""
        splits = {"noise": len(self.observed)}
        return {
            kind: list(zip(*(files_of(pattern, split=n + 1) for n in range(splits.get(kind, 1))), strict=False))
            for kind, pattern in self.simulations
            if pattern
        }

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.ell_knee and not self.alpha_knee:
            raise ValueError("ell_knee needs a slope; set alpha_knee")
        if (self.fwhm_arcmin is None) == (self.beam is None):
            raise ValueError("give either fwhm_arcmin or a beam table")
        if self.map and self.splits:
            raise ValueError("the map is the mean of the splits; give either map or splits")
        if len({each.file for each in self.observed}) < len(self.observed):
            raise ValueError("splits lists a file twice; give maps with independent noise")
        if (noise := self.simulations.noise) and ("split" in fields_of(noise)) != bool(self.splits):
            raise ValueError("simulations.noise needs a {split}, counted from 1, just where there are splits")
        return self
