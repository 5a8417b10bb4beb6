"""NUTS on a density of roughly unit scale, run on until it has converged."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from hpcfg.arrays import FloatArray

MAX_R_HAT, MIN_ESS, MAX_DIVERGENT = 1.02, 400, 0.01
MAX_EXTENSIONS = 4
ACCEPTANCE, CAREFUL_ACCEPTANCE = 0.85, 0.95
FIRST_STEP, MAX_DOUBLINGS = 0.3, 7


class Target(Protocol):
    """A pytree."""

    def log_density(self, position: jax.Array) -> jax.Array: ...

    def r(self, position: jax.Array) -> jax.Array: ...


@dataclass(frozen=True)
class Draws:
    r: FloatArray  # [chain, draw]
    ess: float  # of r
    r_hat: float  # the larger of those of r and of the log posterior
    divergences: int
    extensions: int  # each doubles the transitions between two draws

    @property
    def divergent_fraction(self) -> float:
        return self.divergences / (self.r.size << self.extensions)

    @property
    def converged(self) -> bool:
        return self.r_hat < MAX_R_HAT and self.ess > MIN_ESS and self.divergent_fraction < MAX_DIVERGENT


class _Segment(NamedTuple):
    """A stretch of every chain, each field [chain, ...]."""

    last: jax.Array
    tuned_step: jax.Array
    positions: jax.Array
    log_densities: jax.Array
    divergences: jax.Array


def sample(target: Target, starts: FloatArray, *, seed: int, warmup: int, draws: int) -> Draws:
    """One chain from each start. Unconverged chains go on for twice as long, thinned to as many draws."""
    position, step, variances = starts, FIRST_STEP, np.ones(starts.shape[1])
    seeds = np.random.default_rng(seed)

    def advance(kept: int, thinning: int = 1, acceptance: float = 0) -> _Segment:
        """With an `acceptance`, the step is tuned to it."""
        nonlocal position, step
        segment = _advance(
            target, position, step, variances, seeds.integers(2**31), kept, thinning, acceptance, draws
        )
        segment = jax.device_get(segment)
        position = np.asarray(segment.last)
        step = float(np.median(segment.tuned_step)) if acceptance else step
        return segment

    # Half of the warm-up finds the scale of each parameter; a quarter on each side of it tunes the step.
    kept, acceptance = min(warmup // 2, draws), ACCEPTANCE
    advance(1, warmup // 4, acceptance)
    history = advance(kept, warmup // 2 // kept, acceptance).positions[:, :kept]
    for extensions in range(MAX_EXTENSIONS + 1):
        # Within chains, because they may sit in mirror images of one mode.
        variances = 0.9 * np.var(np.asarray(history), axis=1).mean(axis=0) + 0.1 * np.minimum(variances, 0.1)
        advance(1, (warmup // 4) << extensions, acceptance)
        segment = advance(draws, 1 << extensions)
        r, ess, r_hat = jax.device_get(_diagnose(target, segment.positions, segment.log_densities))
        result = Draws(r, float(ess), float(r_hat), int(segment.divergences.sum()), extensions)
        if result.converged:
            break
        history = segment.positions
        if result.divergent_fraction >= MAX_DIVERGENT:
            acceptance = CAREFUL_ACCEPTANCE
    return result


@partial(jax.jit, static_argnames="capacity")
def _advance(
    target: Target,
    positions: FloatArray,
    step: float,
    variances: FloatArray,
    seed: int,
    kept: int,
    thinning: int,
    acceptance: float,
    capacity: int,
) -> _Segment:
    """Lengths are not static, so that warm-up, sampling and extensions share one compiled kernel."""
    # Importing BlackJAX starts JAX, which has to wait until the rank has chosen its device.
    import blackjax
    from blackjax.adaptation.step_size import dual_averaging_adaptation

    kernel = blackjax.nuts.build_kernel()
    begin_tuning, tune, tuned_step = dual_averaging_adaptation(acceptance)

    def transition(index: jax.Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        key, state, tuning, trace, densities, divergences = carry
        size = jnp.where(acceptance > 0, jnp.exp(tuning.log_step_size), step)
        state, info = kernel(
            jax.random.fold_in(key, index), state, target.log_density, size, variances, MAX_DOUBLINGS
        )
        trace, densities = (
            trace.at[index // thinning].set(state.position),
            densities.at[index // thinning].set(state.logdensity),
        )
        return key, state, tune(tuning, info.acceptance_rate), trace, densities, divergences + info.is_divergent

    def chain(key_and_start: tuple[jax.Array, jax.Array]) -> _Segment:
        key, start = key_and_start
        state, trace = blackjax.nuts.init(start, target.log_density), jnp.zeros((capacity, start.size))
        first = key, state, begin_tuning(step), trace, jnp.zeros(capacity), 0
        _, state, tuning, *records = jax.lax.fori_loop(0, kept * thinning, transition, first)
        return _Segment(state.position, tuned_step(tuning), *records)

    return jax.lax.map(chain, (jax.random.split(jax.random.key(seed), len(positions)), positions))


@jax.jit
def _diagnose(target: Target, positions: jax.Array, log_densities: jax.Array) -> tuple[jax.Array, ...]:
    from blackjax import diagnostics

    r = target.r(positions)
    return (
        r,
        diagnostics.effective_sample_size(r),
        jax.vmap(diagnostics.rhat)(jnp.array([r, log_densities])).max(),
    )
