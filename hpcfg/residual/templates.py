"""The bright foregrounds' own maps, which say where and how a varying spectral index leaves a residual."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hpcfg.arrays import ComplexArray, FloatArray
from hpcfg.smica.survey import Survey
from hpcfg.sphere.alm import filter_alm, lmax_of, multipoles
from hpcfg.sphere.filters import gaussian_beam, smooth_step

ENVELOPE_RESOLUTION = 1100  # the envelope's FWHM in degrees, times the last multipole


@dataclass(frozen=True)
class Templates:
    """Maps are on the survey's grid. The components are dust and then, if it is fitted, synchrotron."""

    polarization: FloatArray  # [component, (Q, U), pixel], with E modes and the largest scales
    b_modes: ComplexArray  # [component, lm], under the window
    envelope: FloatArray  # the local power of the dust's fine structure

    @classmethod
    def separate(
        cls,
        survey: Survey,
        sky_modes: ComplexArray,
        b_modes: ComplexArray,
        mixing: FloatArray,
        noise: FloatArray,
    ) -> Self:
        """From each channel's `Survey.sky_modes` and B modes, with the CMB taken out.

        `mixing` is [channel, component] and `noise` is [bin, channel, channel].
        """
        columns = np.c_[np.ones(len(mixing)), mixing / np.abs(mixing).max(axis=0)]
        weighted = np.linalg.solve(noise, columns)
        unmixing = np.linalg.solve(columns.T @ weighted, weighted.mT)[:, 1:]
        ell, grid, window = np.arange(lmax_of(sky_modes) + 1), survey.grid, survey.separation.window
        nearest_bin = np.searchsorted(survey.edges[1:-1], multipoles(ell[-1]), "right")
        alm = np.einsum("lcf,fsl->csl", unmixing[nearest_bin], sky_modes)

        def smoothed(values: FloatArray) -> FloatArray:
            beam = gaussian_beam(60 * ENVELOPE_RESOLUTION / survey.lmax, survey.lmax, spin=0)
            return grid.synthesize(filter_alm(grid.analyze(values[None], survey.lmax), beam))[0]

        # The few large modes would show their own chance pattern, not the power that they are drawn from.
        fine = grid.synthesize(
            filter_alm(alm[0], smooth_step(2 * ell / np.sqrt(survey.edges[0] * survey.lmax) - 1)), spin=2
        )
        envelope = smoothed(window * np.sum(fine**2, axis=0)) / np.maximum(smoothed(window), 1e-3)
        seen = 1.0 * (window > 0)
        return cls(
            seen * grid.synthesize(alm, spin=2),
            survey.combine(b_modes, unmixing),
            seen * np.maximum(envelope, 0),
        )
