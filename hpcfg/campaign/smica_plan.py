"""A SMICA run file, turned into the arrays that its tasks need."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcfg.arrays import BoolArray, ComplexArray, FloatArray
from hpcfg.campaign.geometry import Geometry, cut_unobserved
from hpcfg.campaign.skies import built_in_sky, cmb_spectra, describe
from hpcfg.errors import InputError
from hpcfg.files.maps import SkyMap, read_hits, read_stokes
from hpcfg.files.schema import Patch, SmicaRun
from hpcfg.sky.cmb import Spectra
from hpcfg.sky.instrument import CMB_S4, Channel
from hpcfg.sky.patch import FAINTEST_HITS, analysis_window, scan_hits
from hpcfg.sky.streams import Streams
from hpcfg.smica.best_fit import check_components
from hpcfg.smica.survey import Survey
from hpcfg.sphere.alm import filter_alm
from hpcfg.sphere.masks import directions, is_observed
from hpcfg.sphere.resample import polarization_alm, resample_hits, resample_support


class Cell(NamedTuple):
    """One simulated case."""

    name: str
    bands: str
    r: float


@dataclass(frozen=True)
class SmicaPlan:
    run: SmicaRun
    geometry: Geometry
    survey: Survey  # of every channel that some band configuration uses
    bands: dict[str, list[int]]  # the channels of each configuration
    spectra: Spectra
    sky: str  # a word for names
    sky_description: str
    fixed_modes: ComplexArray  # B modes [channel, lm] of the observed maps, or else of the foregrounds
    foreground_maps: list[FloatArray]  # by channel; kept only where realizations are to be written out
    cut_pixels: int

    @property
    def streams(self) -> Streams:
        return Streams(self.run.seed)

    @property
    def cells(self) -> list[Cell]:
        model = f"{self.run.fit.model}{self.run.fit.n_fg}"
        return [
            Cell(f"{self.sky}_{bands}_r{r:.12g}_{model}", bands, r)
            for bands in self.bands
            for r in self.run.cmb.r
        ]


def plan_smica(run: SmicaRun) -> SmicaPlan:
    """Read and check every input."""
    channels, bands = _instrument(run)
    check_components(run.fit.n_fg, min(map(len, bands.values())))
    hits_map = read_hits(run.patch.hits, run.maps) if run.patch.hits else None
    files = run.observed or run.foregrounds
    frame = hits_map.frame if hits_map else "equatorial"
    geometry = Geometry.choose(run, frame, run.fit.bin_edges[-1] - 1, files)
    hits = _hits(run.patch, hits_map, geometry)

    # One file at a time, each reduced before the next is read.
    maps = (
        read_stokes(file, run.maps, each.frequency_ghz) for file, each in zip(files, channels, strict=False)
    )
    smoothing, observed = geometry.pixel_window(geometry.nside), is_observed(hits)
    if run.observed:
        conformed, smoothings = zip(*map(geometry.conform, maps), strict=True)
        smoothing, observed = np.array(smoothings), np.all([is_observed(qu) for qu in conformed], axis=0)
        sky, description = "fitted", "observed maps; simulations hold the foregrounds fitted to them"
    elif run.sky:
        foregrounds = built_in_sky(run.sky, [channel.frequency_ghz for channel in channels], geometry)
        sky, description = run.sky.name, describe(run.sky)
    else:
        alms, supports = zip(*(_foreground(each, geometry) for each in maps), strict=True)
        foregrounds, observed = iter(alms), np.all(supports, axis=0)
        sky, description = "user", "the user's foreground maps"

    footprint, cut_pixels = cut_unobserved(hits >= FAINTEST_HITS, observed)
    spectra = cmb_spectra(geometry.lmax).delensed(run.cmb.a_lens)
    survey = Survey.build(
        channels,
        smoothing=smoothing,
        hits=hits * footprint,
        window=analysis_window(hits * footprint, run.patch.apodize_deg),
        edges=run.fit.bin_edges,
        method=run.fit.separation,
        spectra=spectra,
        streams=Streams(run.seed),
    )
    modes, kept = [], []
    for channel in range(len(channels)):
        if run.observed:
            qu = survey.grid.crop(np.where(footprint, conformed[channel], 0))
        else:
            qu = survey.observe(next(foregrounds), channel)
        modes.append(survey.b_modes(qu, channel))
        if run.output.observed_maps:
            kept.append(qu)
    return SmicaPlan(run, geometry, survey, bands, spectra, sky, description, np.array(modes), kept, cut_pixels)


def _instrument(run: SmicaRun) -> tuple[list[Channel], dict[str, list[int]]]:
    if run.instrument is None:
        channels = [Channel(**table.model_dump(exclude={"map", "foreground"})) for table in run.channel]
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
