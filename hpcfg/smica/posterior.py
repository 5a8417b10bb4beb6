"""The posterior of r under the blind model, with the diagnostics that say whether to trust it."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.errors import InputError
from hpcfg.smica.band_powers import BandPowers
from hpcfg.smica.best_fit import BestFit, best_fit
from hpcfg.smica.chart import Chart
from hpcfg.smica.likelihood import Likelihood
from hpcfg.smica.sampler import Chain, sample_chain

MAX_R_HAT = 1.02
MIN_ESS = 400
MAX_DIVERGENT_FRACTION = 0.01


@dataclass(frozen=True)
class Posterior:
    """Draws of r, under a flat prior wherever the CMB's power is positive. That allows some r < 0."""

    r: FloatArray  # [chain, draw]
    best: BestFit
    ess: float  # of r
    r_hat: float  # the larger of those of r and of the log posterior
    divergences: int

    @property
    def converged(self) -> bool:
        few_divergences = self.divergences < MAX_DIVERGENT_FRACTION * self.r.size
        return self.r_hat < MAX_R_HAT and self.ess > MIN_ESS and few_divergences


def fit(
    bands: BandPowers,
    *,
    model: Literal["blind"] = "blind",
    n_fg: int = 2,
    seed: int = 0,
    chains: int = 4,
    warmup: int = 100,
    draws: int = 1000,
) -> Posterior:
    """Sample r and the colours of `n_fg` foreground components. `warmup` and `draws` are per chain."""
    if model != "blind":
        raise InputError(f"unknown model {model!r}; choose 'blind'")
    best = best_fit(bands, n_fg=n_fg)
    target = _Target(Likelihood.of(bands), Chart.around(best.mixing, bands), best.r, best.spread, bands.r_floor)
    with jax.enable_x64():
        r, ess, r_hat, divergences = _sample(target, seed, chains, warmup, draws)
    return Posterior(np.asarray(r), best, float(ess), float(r_hat), int(divergences))


class _Target(NamedTuple):
    """The posterior in Fisher standard deviations from the peak, with a softplus for a wall at `r_floor`."""

    likelihood: Likelihood
    chart: Chart
    r_peak: float
    spread: FloatArray
    r_floor: float

    def r_and_log_slope(self, steps: jax.Array) -> tuple[jax.Array, jax.Array]:
        softness = self.spread[0, 0]
        height = (self.r_peak - self.r_floor) / softness + steps[..., 0]
        return self.r_floor + softness * jax.nn.softplus(height), jax.nn.log_sigmoid(height)

    def log_density(self, steps: jax.Array) -> jax.Array:
        r, log_slope = self.r_and_log_slope(steps)
        tilts = jnp.sum(self.spread[1:] * steps, axis=1)
        return (
            self.likelihood.log_density(r, self.chart.mixing(tilts)) + self.chart.log_prior(tilts) + log_slope
        )


@partial(jax.jit, static_argnums=(2, 3, 4))
def _sample(target: _Target, seed: int, chains: int, warmup: int, draws: int) -> tuple[jax.Array, ...]:
    from blackjax import diagnostics

    def run(key: jax.Array) -> Chain:
        start_key, chain_key = jax.random.split(key)
        start = jax.random.normal(start_key, target.spread.shape[:1])
        return sample_chain(target.log_density, start, chain_key, warmup=warmup, draws=draws)

    sampled = jax.lax.map(run, jax.random.split(jax.random.key(seed), chains))
    r, _ = target.r_and_log_slope(sampled.position)
    r_hat = jax.vmap(diagnostics.rhat)(jnp.array([r, sampled.log_density])).max()
    return r, diagnostics.effective_sample_size(r), r_hat, sampled.divergent.sum()
