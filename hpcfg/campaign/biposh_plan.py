"""A BipoSH run file, turned into the arrays that its tasks need."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from hpcfg.arrays import BoolArray, ComplexArray, FloatArray
from hpcfg.biposh.estimator import Estimator, Kind
from hpcfg.biposh.maps import TRUSTED_MASK, MapMaker
from hpcfg.biposh.splits import Splits
from hpcfg.campaign.geometry import Geometry, cut_unobserved
from hpcfg.campaign.skies import cmb_spectra, describe, named_sky
from hpcfg.errors import InputError
from hpcfg.files.maps import SkyMap, read_covariance, read_hits, read_mask, read_stokes
from hpcfg.files.schema import BiposhRun
from hpcfg.sky.bandpass import Bandpass
from hpcfg.sky.emission import dust_scaling
from hpcfg.sky.noise import white_covariance
from hpcfg.sky.streams import Streams
from hpcfg.sphere.filters import gaussian_beam
from hpcfg.sphere.masks import apodize, directions, is_binary, is_observed, sharp_cuts
from hpcfg.sphere.resample import resample_covariance, resample_hits, resample_mask
from hpcfg.sphere.separation import PureB

REFERENCE_GHZ = 150
FAINTEST_RESPONSE = 1e-3
TOO_LITTLE_SKY = "the tapered mask is nowhere above 0.99; lower mask.apodize_deg, raise nside or keep more sky"


@dataclass(frozen=True)
class BiposhPlan:
    run: BiposhRun
    geometry: Geometry
    splits: Splits
    data: ComplexArray  # B modes [split, lm]
    foreground: ComplexArray | None  # the same without CMB and noise, where the data are simulated
    estimators: dict[str, Estimator]
    map_makers: dict[str, MapMaker]
    frequency_scaling: float  # of power, to REFERENCE_GHZ
    sky_description: str
    cut_pixels: int


def plan_biposh(run: BiposhRun) -> BiposhPlan:
    """Read and check every input."""
    frequency, files = run.data.frequency_ghz, run.data.splits or ()
    mask_map = read_mask(run.mask.source, run.maps) if run.mask.source else None
    geometry = Geometry.choose(run, mask_map.frame if mask_map else "galactic", run.estimator.ell[1], files)
    covariance = _covariance(run, geometry)
    observed, smoothing = is_observed(covariance), geometry.pixel_window(geometry.nside)
    if files:
        maps, smoothings = zip(
            *(geometry.conform(read_stokes(f, run.maps, frequency)) for f in files), strict=True
        )
        observed, smoothing = observed & is_observed(np.array(maps)), np.array(smoothings)
    responses = smoothing * gaussian_beam(run.data.fwhm_arcmin, geometry.lmax) * np.ones((2, 1))
    if responses[:, geometry.top_ell].min() < FAINTEST_RESPONSE:
        raise InputError(f"the beam leaves no signal at ell = {geometry.top_ell}; lower estimator.ell")

    mask, cut_pixels = _mask(run, mask_map, geometry, observed)
    pure, spectra = PureB.under(mask), cmb_spectra(geometry.lmax)
    if pure.window.max() < TRUSTED_MASK:
        raise InputError(TOO_LITTLE_SKY)
    covariance = pure.grid.crop(np.where(mask > 0, run.noise.variance_scale * covariance, 0))
    splits = Splits(pure, covariance, responses, spectra.scalar, geometry.top_ell)
    foreground = None
    if run.sky:
        (alm,) = named_sky(run.sky.name[0], run.sky.seed[0], [Bandpass.at(frequency)], geometry)
        foreground = splits.b_modes(splits.observe(alm))
        data: ComplexArray = foreground + splits.simulate(Streams(run.seed).branch("data"))
    else:
        data = splits.b_modes(pure.grid.crop(np.where(mask > 0, maps, 0)))

    settings, applied = run.estimator.model_dump(exclude={"smoothing_deg"}), pure.grid.embed(pure.window, 0)
    estimators = {kind: Estimator(kind, splits.total_cl(), **settings) for kind in get_args(Kind)}
    map_makers = {
        kind: MapMaker.build(estimator, applied, spectra.tensor[1], smoothing_deg=run.estimator.smoothing_deg)
        for kind, estimator in estimators.items()
    }
    if np.isnan(map_makers["P"].coverage).all():
        raise InputError(TOO_LITTLE_SKY)
    scaling = dust_scaling(frequency, REFERENCE_GHZ, **run.dust.model_dump()) ** 2
    description = describe(run.sky.name[0], run.sky.seed[0]) if run.sky else "observed maps"
    return BiposhPlan(
        run, geometry, splits, data, foreground, estimators, map_makers, scaling, description, cut_pixels
    )


def _covariance(run: BiposhRun, geometry: Geometry) -> FloatArray:
    """[split, (QQ, UU, QU), pixel]; NaN where a split has no data."""
    noise, nside = run.noise, geometry.nside
    if noise.depth_uk_arcmin:
        hits: FloatArray = np.ones(12 * nside**2)
        if noise.hits:
            hits_map = read_hits(noise.hits, run.maps)
            hits = resample_hits(hits_map.values, nside, geometry.rotation(hits_map))
        each = [white_covariance(noise.depth_uk_arcmin, hits)]
    else:
        maps = (read_covariance(file, run.maps, run.data.frequency_ghz) for file in noise.covariance)
        each = [resample_covariance(sky.values, nside, geometry.rotation(sky)) for sky in maps]
    return np.array([each[0], each[-1]])


def _mask(
    run: BiposhRun, mask_map: SkyMap | None, geometry: Geometry, observed: BoolArray
) -> tuple[FloatArray, int]:
    """The tapered mask, and the number of its pixels that had no data."""
    if mask_map:
        mask = resample_mask(mask_map.values, geometry.nside, None)
    else:
        mask = 1.0 * (np.abs(directions(geometry.nside)[2]) >= np.sin(np.radians(run.mask.latitude_deg or 0)))
    support, cut_pixels = cut_unobserved(mask > 0, observed)
    if is_binary(mask):
        return apodize(support, run.mask.apodize_deg), cut_pixels
    # The mask has its own taper, so that only holes need one: missing data, and its own sharp cuts.
    return mask * apodize((observed | (mask == 0)) & ~sharp_cuts(mask), run.mask.apodize_deg), cut_pixels
