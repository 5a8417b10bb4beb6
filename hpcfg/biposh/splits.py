"""From two splits of Q/U data to B modes, and simulations of those splits."""

from dataclasses import dataclass

import numpy as np

from hpcfg.arrays import ComplexArray, FloatArray
from hpcfg.sky.noise import draw_pixel_noise
from hpcfg.sky.streams import Streams
from hpcfg.sphere.alm import draw_alm, filter_alm, resize
from hpcfg.sphere.separation import PureB

GUARD_BAND = 100  # multipoles above the analysis that a mask can still mix into it


@dataclass(frozen=True)
class Splits:
    """Two maps of one sky with independent noise. Maps are [split, (Q, U), pixel] on the grid of `pure`."""

    pure: PureB
    covariance: FloatArray  # [split, (QQ, UU, QU), pixel]
    responses: FloatArray  # [split, ell]: everything that smooths the sky
    cmb_cl: FloatArray  # [(EE, BB), ell]
    lmax: int

    def b_modes(self, maps: FloatArray) -> ComplexArray:
        """The alm [split, lm] of mask x B, with the responses removed."""
        return filter_alm(
            np.array([self.pure(qu, self.lmax) for qu in maps]), 1 / self.responses[:, : self.lmax + 1]
        )

    def observe(self, alm: ComplexArray) -> FloatArray:
        """The noise-free maps of the sky `alm` [(E, B), lm]."""
        smoothed = filter_alm(resize(alm, self._sky_lmax), self.responses[:, None])
        return self.pure.grid.synthesize(smoothed, spin=2)

    def simulate(self, streams: Streams) -> ComplexArray:
        """The B modes of one CMB sky under two draws of the noise."""
        maps = self.observe(draw_alm(streams.generator("cmb"), self.cmb_cl[:, : self._sky_lmax + 1]))
        for split, covariance in enumerate(self.covariance):
            maps[split] += draw_pixel_noise(streams.generator("noise", split), covariance)
        return self.b_modes(maps)

    def total_cl(self) -> FloatArray:
        """The B power of CMB and noise in a split, up to `lmax`: the geometric mean of the two."""
        variance = np.average(self.covariance[:, :2].mean(axis=1), axis=-1, weights=self.pure.window**2)
        noise = (
            variance[:, None] * 4 * np.pi / self.pure.grid.kept.size / self.responses[:, : self.lmax + 1] ** 2
        )
        return np.sqrt(np.prod(self.cmb_cl[1, : self.lmax + 1] + noise, axis=0))

    @property
    def _sky_lmax(self) -> int:
        return min(self.lmax + GUARD_BAND, self.responses.shape[1] - 1)
