"""Bringing full HEALPix maps to one frame and one resolution. NaN marks unobserved pixels."""

from typing import Literal

import ducc0
import healpy as hp
import numpy as np
from scipy.spatial.transform import Rotation

from hpcfg.arrays import Array, BoolArray, ComplexArray, FloatArray, IntArray
from hpcfg.sphere.alm import filter_alm, lmax_of
from hpcfg.sphere.grid import WHOLE_POOL, HealpixGrid, nside_of
from hpcfg.sphere.masks import directions, is_binary, is_observed

Frame = Literal["galactic", "equatorial", "ecliptic"]
FRAME_LETTERS: dict[Frame, str] = {"galactic": "G", "equatorial": "C", "ecliptic": "E"}


def frame_change(source: Frame | None, target: Frame | None) -> Rotation | None:
    """The rotation of vectors from `source` to `target`; None where there is nothing to do."""
    if source is None or target is None or source == target:
        return None
    return Rotation.from_matrix(hp.Rotator(coord=[FRAME_LETTERS[source], FRAME_LETTERS[target]]).mat)


def rotate_alm(alm: ComplexArray, rotation: Rotation | None) -> ComplexArray:
    """Rotate scalar or E/B coefficients, which carry the polarization angle with them."""
    if rotation is None:
        return alm
    return ducc0.sht.rotate_alm(alm, lmax_of(alm), *rotation.as_euler("zyz"), nthreads=WHOLE_POOL)


def polarization_alm(qu: FloatArray, lmax: int, rotation: Rotation | None = None) -> ComplexArray:
    """E and B in the rotated frame, with unobserved pixels as zeros."""
    observed = is_observed(qu)
    grid = HealpixGrid.covering(observed)
    return rotate_alm(grid.analyze(grid.crop(np.where(observed, qu, 0.0)), lmax, spin=2), rotation)


def resample_polarization(
    qu: FloatArray, nside: int, rotation: Rotation | None, anti_alias: FloatArray
) -> FloatArray:
    """Q/U at `nside`, through harmonic space and the low-pass filter `anti_alias` [ell]."""
    alm = filter_alm(polarization_alm(qu, anti_alias.size - 1, rotation), anti_alias)
    observed = resample_support(is_observed(qu), nside, rotation)
    return np.where(observed, HealpixGrid.full(nside).synthesize(alm, spin=2), np.nan)


def resample_support(support: BoolArray, nside: int, rotation: Rotation | None) -> BoolArray:
    """The pixels at `nside` that `support` fills completely."""
    return _pixel_mean(support, nside, rotation) == 1


def resample_mask(mask: FloatArray, nside: int, rotation: Rotation | None) -> FloatArray:
    """A binary mask stays binary; a tapered one stays smooth."""
    support = resample_support(mask > 0, nside, rotation)
    if is_binary(mask):
        return support * mask.max()
    if nside > nside_of(mask) or rotation is not None:
        fine = max(nside, nside_of(mask))
        mask = hp.get_interp_val(mask, *hp.vec2ang(_origins(fine, rotation).T))
    return support * _pixel_mean(mask, nside, None)


def resample_hits(hits: FloatArray, nside: int, rotation: Rotation | None) -> FloatArray:
    """Relative hits. Merged pixels average their variances, which go as 1 / hits."""
    if nside >= nside_of(hits):
        return resample_mask(hits, nside, rotation)
    with np.errstate(divide="ignore"):
        return 1 / _pixel_mean(1 / hits, nside, rotation)


def resample_covariance(covariance: FloatArray, nside: int, rotation: Rotation | None) -> FloatArray:
    """Per-pixel (QQ, UU, QU) of white noise, at the same depth per unit area."""
    qq, uu, qu = _pixel_mean(covariance, nside, rotation) * (nside / nside_of(covariance)) ** 2
    if rotation is None:
        return np.array([qq, uu, qu])
    centres, pole = directions(nside), rotation.apply([0, 0, 1])
    # The position angle of the old north pole, by which the polarization basis turns.
    north = pole[2] - centres[2] * (pole @ centres)
    east = pole[1] * centres[0] - pole[0] * centres[1]
    ellipticity = ((qq - uu) / 2 + 1j * qu) * np.exp(-4j * np.arctan2(east, north))
    return np.array([(qq + uu) / 2 + ellipticity.real, (qq + uu) / 2 - ellipticity.real, ellipticity.imag])


def _origins(nside: int, rotation: Rotation | None) -> FloatArray:
    """Where each pixel centre lay before the rotation."""
    return directions(nside) if rotation is None else rotation.inv().as_matrix() @ directions(nside)


def _pixel_mean(values: Array, nside: int, rotation: Rotation | None) -> FloatArray:
    """The mean of `values` [..., pixel] over each new pixel. NaN spreads."""
    native = nside_of(values)
    if rotation is not None or nside > native:
        fine = max(native, nside) if rotation is None else max(min(native, 4 * nside), nside)
        values = _pixel_mean(values, min(native, fine), None)
        values = values[..., hp.vec2pix(nside_of(values), *_origins(fine, rotation))]
    if nside_of(values) == nside:
        return values.astype(float)
    children = _children(nside, nside_of(values))
    return values[..., children].mean(axis=-1, dtype=float)


def _children(coarse: int, fine: int) -> IntArray:
    """RING indices [coarse pixel, child]."""
    parents = hp.ring2nest(coarse, np.arange(12 * coarse**2))
    count = (fine // coarse) ** 2
    return hp.nest2ring(fine, parents[:, None] * count + np.arange(count))
