"""Foregrounds of any colour: a bright subspace, and faint components outside it."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.smica.band_powers import BandPowers
from hpcfg.smica.likelihood import Components
from hpcfg.smica.models.model import Term, static

UNDETECTABLE = 0.1  # a faint component's power summed over bins, in units of the noise


def _orthonormal(mixing: FloatArray, bands: BandPowers) -> tuple[FloatArray, FloatArray]:
    """Bases of the span of `mixing` and of the rest, in units of each channel's noise in its best bin."""
    noise = np.sqrt(np.einsum("qii->qi", bands.noise / bands.tensor[:, None, None]).min(axis=0))[:, None]
    basis = noise * np.linalg.qr(mixing / noise, mode="complete").Q
    return basis[:, : mixing.shape[1]], basis[:, mixing.shape[1] :]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Subspace:
    """Columns `centre + complement @ tilts` with free spectra. The tilts' posterior is nearly Gaussian."""

    centre: FloatArray  # [channel, component]
    complement: FloatArray  # [channel, channel - component]

    @classmethod
    def around(cls, mixing: FloatArray, bands: BandPowers) -> Self:
        return cls(*_orthonormal(mixing, bands))

    @property
    def size(self) -> int:
        return self.centre.shape[-1] * self.complement.shape[-1]

    @property
    def unconstrained(self) -> int:
        return self.size

    @property
    def stiffness(self) -> FloatArray:
        return np.full(self.size, float(len(self.centre)))

    def at(self, parameters: jax.Array) -> Term:
        tilts = parameters.reshape(self.complement.shape[1], -1)
        mixing = jnp.sum(self.complement[..., None] * tilts, axis=1) + self.centre
        # Every subspace is equally likely. Flat in the tilts, an undetected component would run away.
        overlap = jnp.eye(tilts.shape[1]) + jnp.sum(tilts[:, :, None] * tilts[:, None], axis=0)
        log_volume = -len(self.centre) / 2 * jnp.log(jnp.linalg.det(overlap))
        return Term(Components(free=tuple(mixing.T)), log_volume=log_volume)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Faint:
    """Independent components, with any direction equally likely and a flat prior on each positive power.

    Each is a vector, whose squared length is its total power, and the logits of that power's shares among
    the bins. A unit vector would make a funnel, being the freer the fainter its component is.
    """

    basis: FloatArray  # [channel, direction], outside the bright span
    noise: FloatArray  # [bin], the unit of power
    count: int = static()

    @classmethod
    def outside(cls, bright: FloatArray, bands: BandPowers, count: int) -> Self:
        _, basis = _orthonormal(bright, bands)
        precision = np.einsum("ia,qia->q", basis, np.linalg.solve(bands.noise, basis)) / basis.shape[1]
        return cls(basis, 1 / precision, count)

    @property
    def size(self) -> int:
        return self.count * (self.basis.shape[1] + self.noise.size)

    @property
    def unconstrained(self) -> int:
        return self.size - self.count  # the means of the logits do nothing

    @property
    def stiffness(self) -> FloatArray:
        return np.tile(np.r_[np.full(self.basis.shape[1], 10.0), np.ones(self.noise.size)], self.count)

    def start(self, bands: BandPowers, explained: FloatArray) -> FloatArray:
        """Along the directions in which the data most exceed the covariance `explained`."""
        weighted = np.linalg.solve(bands.noise, self.basis) * self.noise[:, None, None]
        excess = weighted.mT @ (bands.covariance - explained) @ weighted / self.noise[:, None, None]
        power, directions = np.linalg.eigh(excess.sum(axis=0))
        vectors = (directions * np.sqrt(np.maximum(power, UNDETECTABLE))).T[::-1][: self.count]
        return np.pad(vectors, [(0, 0), (0, self.noise.size)]).ravel()

    def at(self, parameters: jax.Array) -> Term:
        vectors, logits = jnp.split(parameters.reshape(self.count, -1), [self.basis.shape[1]], axis=1)
        log_shares = jax.nn.log_softmax(logits, axis=1)
        columns = jnp.sum(self.basis * vectors[:, None], axis=2)
        # The Jacobian to flat powers, rounded off at the origin; and a pin on the logits' idle mean.
        log_total = jnp.log(jnp.sum(vectors**2, axis=1) + UNDETECTABLE)
        jacobian = (self.noise.size - self.basis.shape[1] / 2) * log_total.sum() + log_shares.sum()
        pin = -jnp.sum(logits.sum(axis=1) ** 2) / (2 * self.noise.size)
        given = tuple(zip(columns, jnp.exp(log_shares) * self.noise, strict=True))
        return Term(Components(given=given), log_volume=jacobian + pin)
