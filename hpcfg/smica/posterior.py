"""The posterior of r, with the diagnostics that say whether to trust it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.errors import InputError
from hpcfg.names import DEFAULT_MODEL, FEWEST_DRAWS, ModelName
from hpcfg.smica.band_powers import BandPowers
from hpcfg.smica.best_fit import BestFit, best_fit
from hpcfg.smica.counting import count_components
from hpcfg.smica.likelihood import Likelihood
from hpcfg.smica.models.blind import Faint
from hpcfg.smica.models.model import Model
from hpcfg.smica.peak import Position
from hpcfg.smica.sampler import Chains, Draws, sample


@dataclass(frozen=True)
class Posterior(Draws):
    """Draws of r, under a flat prior wherever the CMB's power is positive. That allows some r < 0."""

    n_fg: int
    best: BestFit
    profile_interval: tuple[float, float]  # 68%, from the likelihood alone


class FitStart(NamedTuple):
    """All of a fit but its sampling."""

    chains: Chains
    n_fg: int
    best: BestFit
    profile_interval: tuple[float, float]


def fit(
    bands: BandPowers,
    *,
    model: ModelName | None = None,
    n_fg: int | Literal["auto"] = 2,
    seed: int = 0,
    chains: int = 4,
    warmup: int = 200,
    draws: int = 1000,
) -> Posterior:
    """Sample r and the foregrounds. `warmup` and `draws` are per chain; docs/methods.md has the models."""
    if chains < 2 or warmup < 20 or chains * draws < FEWEST_DRAWS:
        raise InputError(f"give at least 2 chains, 20 warm-up steps and {FEWEST_DRAWS} draws over all chains")
    start = start_fit(bands, model=model, n_fg=n_fg, seed=seed, chains=chains)
    return finish_fits([start], warmup=warmup, draws=draws)[0]


def start_fit(
    bands: BandPowers, *, model: ModelName | None, n_fg: int | Literal["auto"], seed: int, chains: int
) -> FitStart:
    """Find the peak, and scatter the chains around it."""
    rng, model = np.random.default_rng(seed), model or ("blind" if n_fg == "auto" else DEFAULT_MODEL)
    if n_fg == "auto":
        if model != "blind":
            raise InputError('n_fg = "auto" counts blind components; set model = "blind"')
        n_fg = count_components(bands, rng=rng)
    best = best_fit(bands, model=model, n_fg=n_fg)
    with jax.enable_x64():
        target = _Target.around(best.peak)
        # The paper's sign-free spectra have walls, which a wide scatter would start behind.
        starts = rng.standard_normal((chains, target.peak.size)) * (0.01 if model == "paper" else 1)
        return FitStart(Chains(target, starts, seed), n_fg, best, best.peak.profile_interval())


def finish_fits(starts: Sequence[FitStart], *, warmup: int, draws: int, width: int = 1) -> list[Posterior]:
    """Sample up to `width` fits, whose chains are of one kind, side by side."""
    with jax.enable_x64():
        sampled = sample([start.chains for start in starts], warmup=warmup, draws=draws, width=width)
    return [
        Posterior(**vars(each), n_fg=start.n_fg, best=start.best, profile_interval=start.profile_interval)
        for start, each in zip(starts, sampled, strict=True)
    ]


class _Target(NamedTuple):
    """The posterior in Fisher standard deviations from the peak, with a softplus for a wall at `r_floor`."""

    likelihood: Likelihood
    model: Model
    peak: FloatArray
    spread: FloatArray
    r_floor: float

    @classmethod
    def around(cls, peak: Position) -> "_Target":
        spread, last = peak.spread.copy(), peak.model.parts[-1]
        if isinstance(last, Faint):
            # Faint components roam far from the peak, whose correlations would mislead.
            spread[-last.size :] = np.eye(len(spread))[-last.size :] / np.sqrt(last.stiffness)[:, None]
        return cls(Likelihood.of(peak.bands), peak.model, peak.point, spread, peak.bands.r_floor)

    def r(self, position: jax.Array) -> jax.Array:
        return self.r_floor + self._softness * jax.nn.softplus(self._height(position))

    def log_density(self, position: jax.Array) -> jax.Array:
        point = jnp.sum(self.spread * position, axis=1) + self.peak
        term = self.model.at(point.at[0].set(self.r(position)))
        log_prior = term.log_constraint + term.log_volume + jax.nn.log_sigmoid(self._height(position))
        return self.likelihood.log_density(term.components) + log_prior

    @property
    def _softness(self) -> float:
        return self.spread[0, 0] / 2

    def _height(self, position: jax.Array) -> jax.Array:
        return (self.peak[0] - self.r_floor + self.spread[0, 0] * position[..., 0]) / self._softness
