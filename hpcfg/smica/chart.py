"""Coordinates in which the posterior is nearly Gaussian: r, then tilts of the foreground subspace."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hpcfg.arrays import FloatArray
from hpcfg.smica.band_powers import BandPowers


class Chart(NamedTuple):
    """Mixing matrices `centre + complement @ tilt`, whose columns are orthonormal at zero tilt."""

    centre: FloatArray  # [channel, component]
    complement: FloatArray  # [channel, channel - component]

    @classmethod
    def around(cls, mixing: FloatArray, bands: BandPowers) -> Self:
        """Angles are measured in units of each channel's noise, in the bin where that is lowest."""
        noise = np.sqrt(np.einsum("qii->qi", bands.noise / bands.tensor[:, None, None]).min(axis=0))[:, None]
        basis = noise * np.linalg.qr(mixing / noise, mode="complete").Q
        return cls(basis[:, : mixing.shape[1]], basis[:, mixing.shape[1] :])

    @property
    def tilt_count(self) -> int:
        return self.centre.shape[1] * self.complement.shape[1]

    def mixing(self, tilts: ArrayLike) -> jax.Array:
        """[channel, component], from the flat vector of tilts."""
        return jnp.sum(self.complement[..., None] * self._matrix(tilts), axis=1) + self.centre

    def log_prior(self, tilts: ArrayLike) -> jax.Array:
        """Every subspace is equally likely. Flat in the tilts, an undetected component would run away."""
        matrix = self._matrix(tilts)
        overlap = jnp.eye(matrix.shape[1]) + jnp.sum(matrix[:, :, None] * matrix[:, None], axis=0)
        return -len(self.centre) / 2 * jnp.log(jnp.linalg.det(overlap))

    def _matrix(self, tilts: ArrayLike) -> jax.Array:
        return jnp.reshape(tilts, (self.complement.shape[1], self.centre.shape[1]))
