"""The built-in sky: generated dust and synchrotron templates, scaled by PySM's emission models.

It needs no download. It has the Galaxy's amplitudes, slopes and patchiness, but not its real features.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import healpy as hp
import numpy as np

from hpcfg.arrays import ComplexArray, FloatArray
from hpcfg.sky.emission import cmb_per_rj
from hpcfg.sky.streams import Streams
from hpcfg.sphere.alm import alm_size, filter_alm
from hpcfg.sphere.grid import HealpixGrid
from hpcfg.sphere.masks import directions

SKY_REVISION = 1  # part of the cache key: raise it with any change that alters the maps
PIVOT_ELL = 80
BICEP_CENTRE, BICEP_RADIUS_DEG = (316.1, -58.3), 14.0  # Galactic longitude and latitude
PATCHINESS = 0.35  # scatter of the log amplitude about the latitude profile
PATCH_LMAX = 24
DUST_SYNCHROTRON_CORRELATION = 0.2
DUST_INDEX, DUST_TEMPERATURE_K, SYNCHROTRON_INDEX = 1.48, 19.6, -3.1


@dataclass(frozen=True)
class Template:
    """The spectrum of a component in the BICEP patch, as PySM's d9 and s5 have it."""

    frequency_ghz: float
    bb_uk2: float  # D_ell at PIVOT_ELL, in uK_CMB^2
    ee_over_bb: float
    slopes: tuple[float, float]  # of D_ell, for EE and BB

    def spectrum(self, lmax: int) -> FloatArray:
        """C_ell [(EE, BB), ell]."""
        ell = np.arange(2, lmax + 1)
        d_ell = self.bb_uk2 * np.array([[self.ee_over_bb], [1]]) * (ell / PIVOT_ELL) ** np.c_[list(self.slopes)]
        return np.pad(2 * np.pi * d_ell / (ell * (ell + 1)), [(0, 0), (2, 0)])


DUST = Template(353, 9.0, 2.0, (-0.42, -0.54))
SYNCHROTRON = Template(23, 2.2, 3.0, (-0.84, -0.76))


def low_sky(frequencies_ghz: Sequence[float], nside: int, streams: Streams) -> Iterator[FloatArray]:
    """Galactic Q/U in uK_CMB at each frequency: two components whose emission laws are the same everywhere."""
    import pysm3
    from pysm3 import units as u

    dust, synchrotron = (qu * u.uK_RJ for qu in templates(nside, streams))
    unpolarized = np.zeros(12 * nside**2) * u.uK_RJ
    models = [
        pysm3.ModifiedBlackBody(
            map_I=unpolarized,
            map_Q=dust[0],
            map_U=dust[1],
            freq_ref_I=DUST.frequency_ghz * u.GHz,
            freq_ref_P=DUST.frequency_ghz * u.GHz,
            map_mbb_index=DUST_INDEX,
            map_mbb_temperature=DUST_TEMPERATURE_K,
            unit_mbb_temperature=u.K,
            nside=nside,
        ),
        pysm3.PowerLaw(
            map_I=unpolarized,
            map_Q=synchrotron[0],
            map_U=synchrotron[1],
            freq_ref_I=SYNCHROTRON.frequency_ghz * u.GHz,
            freq_ref_P=SYNCHROTRON.frequency_ghz * u.GHz,
            map_pl_index=SYNCHROTRON_INDEX,
            nside=nside,
        ),
    ]
    for frequency in frequencies_ghz:
        emission = [model.get_emission(frequency * u.GHz).value[1:] for model in models]
        yield np.sum(emission, axis=0) * cmb_per_rj(frequency)


def templates(nside: int, streams: Streams) -> tuple[FloatArray, FloatArray]:
    """Dust and synchrotron Q/U in uK_RJ at their own frequencies: Gaussian fields under an envelope."""
    grid, lmax = HealpixGrid.full(nside), 3 * nside - 1 - PATCH_LMAX
    dust, own = (_unit_alm(streams.branch(name), 2, lmax) for name in ("dust", "synchrotron"))
    synchrotron = DUST_SYNCHROTRON_CORRELATION * dust + np.sqrt(1 - DUST_SYNCHROTRON_CORRELATION**2) * own

    def emission(name: str, template: Template, alm: ComplexArray) -> FloatArray:
        isotropic = grid.synthesize(filter_alm(alm, np.sqrt(template.spectrum(lmax))), spin=2)
        return (
            _envelope(grid, streams.branch(name, "envelope")) * isotropic / cmb_per_rj(template.frequency_ghz)
        )

    return emission("dust", DUST, dust), emission("synchrotron", SYNCHROTRON, synchrotron)


def _unit_alm(streams: Streams, fields: int, lmax: int) -> ComplexArray:
    """White alm, drawn from low ell to high so that a finer map shows the same sky."""
    draws = [streams.generator(field).standard_normal(2 * alm_size(lmax)) for field in range(fields)]
    m, ell = np.triu_indices(lmax + 1)
    alm = np.array(draws).view(complex)[:, ell * (ell + 1) // 2 + m]
    return np.where(m == 0, alm.real, alm / np.sqrt(2))


def _envelope(grid: HealpixGrid, streams: Streams) -> FloatArray:
    """An amplitude that rises to the Galactic plane and is patchy, with unit power in the BICEP patch."""
    ell = np.arange(PATCH_LMAX + 1)
    spectrum = (ell >= 2) / (ell + 4.0) ** 2
    spectrum *= PATCHINESS**2 * 4 * np.pi / np.sum((2 * ell + 1) * spectrum)
    patches = grid.synthesize(filter_alm(_unit_alm(streams, 1, PATCH_LMAX), np.sqrt(spectrum)))[0]
    pointing = directions(grid.nside)
    amplitude = np.exp(patches) / np.hypot(pointing[2], 0.15)
    in_bicep = hp.ang2vec(*BICEP_CENTRE, lonlat=True) @ pointing > np.cos(np.radians(BICEP_RADIUS_DEG))
    return amplitude / np.sqrt(np.mean(amplitude[in_bicep] ** 2))
