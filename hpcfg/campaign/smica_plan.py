"""A SMICA run file, turned into the arrays that its tasks need."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from hpcfg.arrays import BoolArray, ComplexArray, FloatArray
from hpcfg.campaign.geometry import Geometry, cut_unobserved
from hpcfg.campaign.skies import cmb_spectra, describe, named_sky
from hpcfg.errors import InputError
from hpcfg.files.bandpass import read_bandpass
from hpcfg.files.maps import SkyMap, read_hits, read_stokes
from hpcfg.files.schema import ChannelTable, ModelChoice, Patch, SmicaRun
from hpcfg.sky.cmb import Spectra
from hpcfg.sky.foregrounds import BUILT_IN
from hpcfg.sky.instrument import CMB_S4, Channel
from hpcfg.sky.patch import FAINTEST_HITS, analysis_window, scan_hits
from hpcfg.sky.streams import Streams
from hpcfg.smica.search import check_model
from hpcfg.smica.survey import Survey
from hpcfg.sphere.alm import filter_alm
from hpcfg.sphere.masks import directions, is_observed
from hpcfg.sphere.resample import polarization_alm, resample_hits, resample_support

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
    foreground_maps: dict[Foreground, list[FloatArray]]  # kept only where realizations are to be written out
    cut_pixels: int

    @property
    def streams(self) -> Streams:
        return Streams(self.run.seed)


def plan_smica(run: SmicaRun) -> SmicaPlan:
    """Read and check every input."""
    (channels, bands), patch, descriptions = _instrument(run), run.patch or Patch(), _skies(run)
    cells = _cells(run, list(descriptions), channels, bands)
    descriptions = {cell.sky: descriptions[cell.sky] for cell in cells}
    hits_map = read_hits(patch.hits, run.maps) if patch.hits else None
    files = run.observed or run.foregrounds
    geometry = Geometry.choose(
        run, hits_map.frame if hits_map else "equatorial", run.fit.bin_edges[-1] - 1, files
    )
    hits = _hits(patch, hits_map, geometry)

    # One file at a time, each reduced before the next is read.
    maps = (
        read_stokes(file, run.maps, each.frequency_ghz) for file, each in zip(files, channels, strict=False)
    )
    smoothing, observed = geometry.pixel_window(geometry.nside), is_observed(hits)
    if run.observed:
        conformed, smoothings = zip(*map(geometry.conform, maps), strict=True)
        smoothing, observed = np.array(smoothings), np.all([is_observed(qu) for qu in conformed], axis=0)
    elif run.foregrounds:
        own, supports = zip(*(_foreground(each, geometry) for each in maps), strict=True)
        observed = np.all(supports, axis=0)

    footprint, cut_pixels = cut_unobserved(hits >= FAINTEST_HITS, observed)
    spectra = cmb_spectra(geometry.lmax).delensed(run.cmb.a_lens)
    survey = Survey.build(
        channels,
        smoothing=smoothing,
        hits=hits * footprint,
        window=analysis_window(hits * footprint, patch.apodize_deg),
        edges=run.fit.bin_edges,
        method=run.fit.separation,
        spectra=spectra,
        streams=Streams(run.seed),
    )

    def maps_of(sky: Foreground) -> Iterator[FloatArray]:
        if run.observed:
            return (survey.grid.crop(np.where(footprint, qu, 0)) for qu in conformed)
        alms = own if run.foregrounds else named_sky(*sky, [channel.band for channel in channels], geometry)
        return (survey.observe(alm, channel) for channel, alm in enumerate(alms))

    kept = {sky: list(maps_of(sky)) for sky in descriptions if run.output.observed_maps}
    modes = {
        sky: np.array([survey.b_modes(qu, channel) for channel, qu in enumerate(kept.get(sky) or maps_of(sky))])
        for sky in descriptions
    }
    return SmicaPlan(run, geometry, survey, bands, cells, spectra, descriptions, modes, kept, cut_pixels)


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
        check_model(cell.choice.model, 1 if cell.choice.n_fg == "auto" else cell.choice.n_fg, frequencies)
    return cells


def _channel(table: ChannelTable) -> Channel:
    bandpass = read_bandpass(table.bandpass) if table.bandpass else None
    if bandpass and abs(bandpass.centre_ghz / table.frequency_ghz - 1) > 0.2:
        raise InputError(
            f"{table.bandpass} is centred on {bandpass.centre_ghz:.4g} GHz, but its channel on "
            f"{table.frequency_ghz:g}; correct one of them"
        )
    return Channel(**table.model_dump(exclude={"map", "foreground", "bandpass"}), bandpass=bandpass)


def _instrument(run: SmicaRun) -> tuple[list[Channel], dict[str, list[int]]]:
    if run.instrument is None:
        channels = [_channel(table) for table in run.channel]
        return channels, {"custom": list(range(len(channels)))}
    channels = list(dict.fromkeys(channel for name in run.instrument.bands for channel in CMB_S4[name]))
    return channels, {
        name: [channels.index(channel) for channel in CMB_S4[name]] for name in run.instrument.bands
    }


def _hits(patch: Patch, hits_map: SkyMap | None, geometry: Geometry) -> FloatArray:
    if hits_map:
        return resample_hits(hits_map.values, geometry.nside, None)
    hits = scan_hits(
        directions(geometry.nside),
        centre_deg=(patch.ra_deg, patch.dec_deg),
        field_of_view_deg=patch.field_of_view_deg,
        scan_deg=patch.scan_deg,
    )
    if not hits.any():
        raise InputError("the scan covers no pixel; widen patch.field_of_view_deg")
    return hits


def _foreground(sky: SkyMap, geometry: Geometry) -> tuple[ComplexArray, BoolArray]:
    """E and B with no pixel window, and where the map has data."""
    rotation = geometry.rotation(sky)
    alm = filter_alm(
        polarization_alm(sky.values, geometry.lmax, rotation), 1 / geometry.pixel_window(sky.nside)
    )
    return alm, resample_support(is_observed(sky.values), geometry.nside, rotation)
