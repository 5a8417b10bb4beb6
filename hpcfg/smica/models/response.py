"""What is uncertain about the instrument: each channel's gain, and the level and slope of its noise."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.smica.band_powers import BandPowers
from hpcfg.smica.likelihood import Components, Response
from hpcfg.smica.models.model import Term


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Uncertainties:
    """Each parameter, in widths of its Gaussian prior, moves the log of one channel's gain or noise."""

    log_gains: FloatArray  # [parameter, channel]
    log_depths: FloatArray  # [parameter, bin, channel]

    @classmethod
    def of(cls, bands: BandPowers) -> Self:
        bins, channels = bands.noise.shape[:2]

        def steps(widths: FloatArray | None) -> FloatArray:
            return np.zeros((0, channels)) if widths is None else np.diag(widths)[widths > 0]

        gains, depths = steps(bands.gain_error), steps(bands.depth_error)
        # The level of the noise, then a tilt that is 1 in the first bin and falls away as 1/f noise does.
        shapes = np.array([np.ones(bins), 1 / np.arange(1, bins + 1) ** 2])[:bins]
        log_depths = np.einsum("sq,pi->spqi", shapes, depths).reshape(-1, bins, channels)
        return cls(
            np.pad(gains, [(0, len(log_depths)), (0, 0)]), np.pad(log_depths, [(len(gains), 0), (0, 0), (0, 0)])
        )

    @property
    def size(self) -> int:
        return len(self.log_gains)

    @property
    def unconstrained(self) -> int:
        return 0

    @property
    def stiffness(self) -> FloatArray:
        return np.zeros(self.size)

    def at(self, parameters: jax.Array) -> Term:
        response = Response(
            jnp.sum(parameters[:, None] * self.log_gains, axis=0),
            jnp.sum(parameters[:, None, None] * self.log_depths, axis=0),
        )
        return Term(Components(response=response), -jnp.sum(parameters**2) / 2)
