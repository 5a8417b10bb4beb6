"""From E_LM to maps of r_eff, their errors and their upper limits."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from hpcfg.arrays import ComplexArray, FloatArray
from hpcfg.biposh.estimator import Estimator
from hpcfg.sphere.alm import filter_alm
from hpcfg.sphere.filters import gaussian_beam
from hpcfg.sphere.grid import HealpixGrid, nside_of
from hpcfg.sphere.resample import resample_mask

# Estimate and error both fall as the mask squared, so the lowest limits would lie on its edge.
TRUSTED_MASK = 0.99
DUST_CL_SLOPE = -2.54


@dataclass(frozen=True)
class MapMaker:
    """Turns one estimator's E_LM into the r that would give the same local power."""

    grid: HealpixGrid
    f_eff: float  # one over the mean of E on a full sky of r = 1
    per_L: FloatArray
    coverage: FloatArray  # the squared mask as the maps see it; NaN outside the trusted region

    @classmethod
    def build(
        cls, estimator: Estimator, mask: FloatArray, tensor_cl: FloatArray, *, smoothing_deg: float = 0
    ) -> Self:
        """`mask` is the full map that multiplied B."""
        max_L = estimator.max_L
        nside = min(nside_of(mask), max(32, 1 << (max_L - 1).bit_length()))
        smoothing = gaussian_beam(60 * smoothing_deg, max_L, spin=0)
        f_eff = 1 / estimator.response(tensor_cl)[0]
        # P responds less to fine structure than to the mean, which would fill in the clean holes.
        to_dust = estimator.response(np.maximum(np.arange(estimator.ell[1] + 1.0), 1) ** DUST_CL_SLOPE)
        grid, squared = (
            HealpixGrid.full(nside),
            HealpixGrid.full(nside_of(mask)).analyze(mask[None] ** 2, max_L),
        )
        coverage = grid.synthesize(filter_alm(squared, smoothing))[0]
        trusted = resample_mask(mask, nside, None) >= TRUSTED_MASK
        return cls(grid, f_eff, f_eff * smoothing * to_dust[0] / to_dust, np.where(trusted, coverage, np.nan))

    def __call__(self, estimate: ComplexArray) -> FloatArray:
        """r_eff at the data's own frequency, as a full map."""
        return self.grid.synthesize(filter_alm(estimate, self.per_L)[None])[0] / self.coverage


def total_variance(null: FloatArray, chance: FloatArray) -> FloatArray:
    """The variance of E(d1, d2) over CMB and noise, with the foreground held fixed.

    `null` is the variance of E(s1, s2) over simulated splits, and `chance` that of E(d1, s2) + E(s1, d2).
    The second counts the foreground's chance correlations once, but the null variance twice.
    """
    return np.maximum(chance - null, null)


def upper_limit(value: FloatArray, sigma: FloatArray, confidence: float = 0.95) -> FloatArray:
    """The Bayesian limit from a Gaussian measurement, under a flat prior on positive values."""
    return value - sigma * ndtri_exp(np.log1p(-confidence) + log_ndtr(value / sigma))
