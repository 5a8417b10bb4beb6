"""A SMICA run file, turned into the arrays that its tasks need."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from hpcfg.arrays import BoolArray, ComplexArray, FloatArray
from hpcfg.campaign.geometry import Geometry
from hpcfg.campaign.inputs import reduced_stokes
from hpcfg.campaign.skies import cmb_spectra, describe, named_sky
from hpcfg.campaign.smica.instrument import instrument_of, tabulated_responses
from hpcfg.campaign.smica.patch import Coverage
from hpcfg.campaign.smica.simulations import Simulator
from hpcfg.campaign.smica.vetting import check_maps, check_simulations
from hpcfg.errors import InputError
from hpcfg.files.maps import read_stokes
from hpcfg.files.schema import ChannelTable, ModelChoice, SmicaRun
from hpcfg.sky.cmb import Spectra
from hpcfg.sky.foregrounds import BUILT_IN
from hpcfg.sky.instrument import Channel
from hpcfg.sky.streams import Streams
from hpcfg.smica.search import check_model
from hpcfg.smica.splits import B, Observation
from hpcfg.smica.survey import Survey
from hpcfg.sphere.masks import is_observed

MAX_CELLS = 2000


class Foreground(NamedTuple):
    """One sky of a study."""

    name: str
    seed: int = 0

    @property
    def label(self) -> str:
        return f"{self.name}-seed{self.seed}" if self.seed else self.name


class Cell(NamedTuple):
    """One simulated case."""

    sky: Foreground
    bands: str
    r: float
    choice: ModelChoice

    @property
    def observation(self) -> str:
        """Cells that share this differ only in their model."""
        return f"{self.sky.label}_{self.bands}_r{self.r:.12g}"

    @property
    def name(self) -> str:
        return f"{self.observation}_{self.choice.model}{self.choice.n_fg}"

    @property
    def group(self) -> str:
        """Its place in results.h5."""
        return f"cells/{self.name}"


class Observed(NamedTuple):
    """Observed maps, and the source of their simulations."""

    maps: Observation
    simulator: Simulator


@dataclass(frozen=True)
class SmicaPlan:
    run: SmicaRun
    geometry: Geometry
    survey: Survey  # of every channel that some band configuration uses
    bands: dict[str, list[int]]  # the channels of each configuration
    cells: list[Cell]
    spectra: Spectra  # after delensing
    descriptions: dict[Foreground, str]
    fixed_modes: dict[Foreground, ComplexArray]  # B modes [channel, lm] of the foregrounds, or of observed maps
    sky_modes: dict[Foreground, ComplexArray]  # their E and B on all scales [channel, (E, B), lm]
    foreground_maps: dict[Foreground, list[FloatArray]]  # kept only where realizations are to be written out
    cut_pixels: int
    observed: Observed | None = None

    @property
    def streams(self) -> Streams:
        return Streams(self.run.seed)


def plan_smica(run: SmicaRun) -> SmicaPlan:
    """Read and check every input."""
    (channels, bands), descriptions = instrument_of(run), _skies(run)
    cells = _cells(run, list(descriptions), channels, bands)
    descriptions = {cell.sky: descriptions[cell.sky] for cell in cells}
    coverage = Coverage.of(run)
    geometry = coverage.geometry
    beams, transfers = tabulated_responses(run, len(channels), geometry.lmax)

    # One file at a time, each reduced before the next is read.
    smoothing, observed = geometry.pixel_window(geometry.nside), is_observed(coverage.hits)
    if run.observed:
        smoothings, supports = zip(*(_extent(run, table, geometry) for table in run.channel), strict=True)
        smoothing, observed = np.array(smoothings), np.all(supports, axis=0)
    elif run.foregrounds:
        pairs = zip(run.foregrounds, channels, strict=True)
        maps = (read_stokes(file, run.maps, channel.frequency_ghz) for file, channel in pairs)
        own, supports = zip(*map(geometry.template, maps), strict=True)
        observed = np.all(supports, axis=0)

    window, cut_pixels = coverage.window(observed)
    spectra = cmb_spectra(geometry.lmax).delensed(run.cmb.a_lens)
    survey = Survey.build(
        channels,
        smoothing=smoothing * beams,
        transfers=transfers,
        hits=coverage.hits * (window > 0),
        own_hits={channel: hits * (window > 0) for channel, hits in coverage.own_hits.items()},
        window=window,
        edges=run.fit.bin_edges,
        method=run.fit.separation,
        spectra=spectra,
        streams=Streams(run.seed),
    )
    plan = SmicaPlan(run, geometry, survey, bands, cells, spectra, descriptions, {}, {}, {}, cut_pixels)
    if run.observed:
        splits = [(survey.crop(qu) for qu, _ in _splits(run, table, geometry)) for table in run.channel]
        simulator = Simulator(run, geometry, survey, spectra, smoothing)
        check_simulations(simulator)
        data = Observation.of(survey, splits, simulator.splits)
        check_maps(simulator, data)
        means = (
            np.mean([survey.crop(qu) for qu, _ in _splits(run, table, geometry)], axis=0)
            for table in run.channel
        )
        sky_modes = {
            cells[0].sky: np.array([survey.sky_modes(qu, channel) for channel, qu in enumerate(means)])
        }
        return replace(
            plan,
            fixed_modes={cells[0].sky: data.mean[B]},
            sky_modes=sky_modes,
            observed=Observed(data, simulator),
        )

    def maps_of(sky: Foreground) -> Iterator[FloatArray]:
        alms = own if run.foregrounds else named_sky(*sky, [channel.band for channel in channels], geometry)
        return (survey.observe(alm, channel) for channel, alm in enumerate(alms))

    for sky in descriptions:
        seen = list(maps_of(sky))
        plan.fixed_modes[sky] = np.array([survey.b_modes(qu, channel) for channel, qu in enumerate(seen)])
        plan.sky_modes[sky] = np.array(
            [survey.sky_modes(qu, channel) for channel, qu in enumerate(seen)], np.complex64
        )
        if run.output.observed_maps:
            plan.foreground_maps[sky] = seen
    return plan


def _splits(run: SmicaRun, table: ChannelTable, geometry: Geometry) -> Iterator[tuple[FloatArray, FloatArray]]:
    return (reduced_stokes(file, run.maps, table.frequency_ghz, geometry) for file in table.observed)


def _extent(run: SmicaRun, table: ChannelTable, geometry: Geometry) -> tuple[FloatArray, BoolArray]:
    """What has smoothed a channel's splits [ell] besides the beam, and where they all have data."""
    smoothings, supports = zip(*((s, is_observed(qu)) for qu, s in _splits(run, table, geometry)), strict=True)
    if not np.allclose(smoothings, smoothings[0]):
        raise InputError(f"the splits at {table.frequency_ghz:g} GHz differ in Nside or frame; make them alike")
    return smoothings[0], np.all(supports, axis=0)


def _skies(run: SmicaRun) -> dict[Foreground, str]:
    if run.sky is None:
        if run.observed:
            return {Foreground("fitted"): "observed maps; simulations hold the foregrounds fitted to them"}
        return {Foreground("user"): "the user's foreground maps"}
    skies = (
        Foreground(name, seed if name in BUILT_IN else 0) for name in run.sky.name for seed in run.sky.seed
    )
    return {sky: describe(*sky) for sky in skies}


def _cells(
    run: SmicaRun, skies: list[Foreground], channels: list[Channel], bands: dict[str, list[int]]
) -> list[Cell]:
    if (size := len(skies) * len(bands) * len(run.cmb.r) * len(run.fit.choices)) > MAX_CELLS:
        raise InputError(f"the grid has {size} cells; split it into runs of at most {MAX_CELLS}")
    grid, skipped = [Cell(*each) for each in product(skies, bands, run.cmb.r, run.fit.choices)], set()
    for index, skip in enumerate(run.skip):
        matching = [c for c in grid if skip.matches(sky=c.sky.name, bands=c.bands, r=c.r, **c.choice._asdict())]
        if not matching:
            raise InputError(f"skip.{index} matches no cell of the grid; correct or remove it")
        skipped.update(matching)
    cells = [cell for cell in grid if cell not in skipped]
    if not cells:
        raise InputError("skip leaves no cell of the grid; narrow it")
    for cell in cells:
        frequencies = [channels[index].frequency_ghz for index in bands[cell.bands]]
        check_model(*cell.choice, frequencies)
    return cells
