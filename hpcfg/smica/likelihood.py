"""The Wishart likelihood of r and the mixing matrix, with the foregrounds' spectra integrated out.

With M the covariance of noise and CMB, A the mixing matrix and C the data, each bin contributes

    -2 ln L / modes = tr(M^-1 C) + ln det M - tr T + ln det T,    T = (A' M^-1 A)^-1 A' M^-1 C M^-1 A.

That is both the profile over the spectra and their marginal under a Jeffreys prior.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hpcfg.arrays import FloatArray
from hpcfg.smica.band_powers import BandPowers


class Likelihood(NamedTuple):
    """What the likelihood needs of the band powers, as a pytree."""

    forms: FloatArray  # [2, bin, channel, channel]: N^-1 and N^-1 C N^-1
    modes: FloatArray
    tensor: FloatArray
    lensing: FloatArray

    @classmethod
    def of(cls, bands: BandPowers) -> Self:
        precision = np.linalg.inv(bands.noise)
        forms = np.array([precision, precision @ bands.covariance @ precision])
        return cls(forms, bands.modes, bands.tensor, bands.lensing)

    def log_density(self, r: ArrayLike, mixing: ArrayLike) -> jax.Array:
        """ln L up to a constant, for `mixing` [channel, component]. Only its span matters."""
        mixing = jnp.asarray(mixing)
        columns = jnp.concatenate([jnp.ones_like(mixing[:, :1]), mixing], axis=1)
        gram, power = _inner(columns.T, _inner(self.forms, columns))
        # Sherman-Morrison folds the CMB into the noise. A free component is the same step at infinite
        # power, so the rest is Gaussian elimination on matrices the size of the component count.
        cmb = r * jnp.asarray(self.tensor) + self.lensing
        gain = cmb / (1 + cmb * gram[:, 0, 0])
        deviance = jnp.log1p(cmb * gram[:, 0, 0]) - gain * power[:, 0, 0]
        gram, power = _eliminate(gram, power, gain)
        unexplained = power
        for _ in range(mixing.shape[1]):
            deviance += jnp.log(unexplained[:, 0, 0] / gram[:, 0, 0]) - power[:, 0, 0] / gram[:, 0, 0]
            gram, power = _eliminate(gram, power, 1 / gram[:, 0, 0])
            unexplained, _ = _eliminate(unexplained, unexplained, 1 / unexplained[:, 0, 0])
        return -jnp.sum(self.modes * deviance) / 2


def _inner(left: ArrayLike, right: jax.Array) -> jax.Array:
    # A matrix product that XLA fuses with its neighbours; at these sizes a library call costs more.
    return jnp.sum(jnp.asarray(left)[..., None] * right[..., None, :, :], axis=-2)


def _eliminate(gram: jax.Array, power: jax.Array, gain: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Both forms on the other columns, once `gain` times their overlap with the first is taken off them."""
    shift = gain[:, None] * gram[:, 0, 1:]
    cross = shift[:, :, None] * (power[:, None, 0, 1:] - power[:, :1, :1] * shift[:, None] / 2)
    return gram[:, 1:, 1:] - shift[:, :, None] * gram[:, None, 0, 1:], power[:, 1:, 1:] - cross - cross.mT


def foreground_spectra(bands: BandPowers, r: float, mixing: FloatArray) -> FloatArray:
    """The spectra [bin, component, component] that maximize the likelihood at this r and mixing matrix."""
    background = bands.noise + bands.cmb(r)[:, None, None]
    weighted = np.linalg.solve(background, mixing)
    unmix = np.linalg.solve(mixing.T @ weighted, weighted.mT)
    return unmix @ (bands.covariance - background) @ unmix.mT


def model_covariance(bands: BandPowers, r: float, mixing: FloatArray) -> FloatArray:
    """Noise, CMB and the best foreground spectra, as [bin, channel, channel]."""
    return bands.noise + bands.cmb(r)[:, None, None] + mixing @ foreground_spectra(bands, r, mixing) @ mixing.T
