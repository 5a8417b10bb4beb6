"""Dust and synchrotron with emission laws, and the first moments of those laws."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.sky.emission import modified_black_body, rj_per_cmb
from hpcfg.smica.band_powers import BandPowers
from hpcfg.smica.likelihood import Components
from hpcfg.smica.models.model import Term, static

# Gaussian priors on the dust index, the dust temperature and the synchrotron index.
MEANS, WIDTHS = np.array([1.55, 19.6, -3.1]), np.array([0.2, 2.0, 0.3])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Laws:
    """A modified black body, then a power law, with free spectra.

    An index that varies over the sky adds a component whose colour is the law's derivative. Such a moment
    has a free spectrum of either sign: held positive, it would bias r low wherever it is absent.
    The parameters are the laws' three, in prior widths from the means, then each moment's log factors.
    """

    frequencies: FloatArray  # [channel, node]
    weights: FloatArray  # [channel, node], from RJ temperature to the channel's CMB temperature
    laws: int = static()
    moments: int = static()
    bins: int = static()

    @classmethod
    def through(cls, bands: BandPowers, *, laws: int) -> Self:
        """With no moments."""
        rules = [bandpass.quadrature() for bandpass in bands.channel_bandpasses]
        nodes = max(len(weights) for _, weights in rules)
        frequencies = np.array([np.pad(each, (0, nodes - each.size), "edge") for each, _ in rules])
        weights = np.array([np.pad(each, (0, nodes - each.size)) for _, each in rules])
        return cls(frequencies, weights / rj_per_cmb(frequencies), laws, 0, bands.modes.size)

    @property
    def size(self) -> int:
        return MEANS.size + self.moments * self.bins

    @property
    def unconstrained(self) -> int:
        return self.moments * self.bins

    @property
    def stiffness(self) -> FloatArray:
        return np.zeros(self.size)

    def at(self, parameters: jax.Array) -> Term:
        offsets, log_factors = jnp.split(parameters, [MEANS.size])
        dust_index, temperature, synchrotron_index = offsets * WIDTHS + MEANS
        laws = (
            modified_black_body(self.frequencies, dust_index, temperature),
            self.frequencies**synchrotron_index,
        )
        free = tuple(jnp.sum(self.weights * law, axis=1) for law in laws[: self.laws])
        slopes = (
            jnp.sum(self.weights * jnp.log(self.frequencies) * law, axis=1) for law in laws[: self.moments]
        )
        residual = tuple(zip(slopes, log_factors.reshape(self.moments, self.bins), strict=True))
        return Term(Components(free=free, residual=residual), -jnp.sum(offsets**2) / 2)
