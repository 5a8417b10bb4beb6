"""NUTS on a density that is already close to a unit Gaussian, so that only the step size needs tuning."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

TARGET_ACCEPTANCE = 0.85
FIRST_STEP = 0.3
MAX_DOUBLINGS = 8


class Chain(NamedTuple):
    """The draws after warm-up."""

    position: jax.Array
    log_density: jax.Array
    divergent: jax.Array


def sample_chain(
    log_density: Callable[[jax.Array], jax.Array],
    start: jax.Array,
    key: jax.Array,
    *,
    warmup: int,
    draws: int,
) -> Chain:
    """One chain. Warm-up and sampling share a loop, so that the kernel is compiled once."""
    # Importing BlackJAX starts JAX, which has to wait until the rank has chosen its device.
    import blackjax
    from blackjax.adaptation.step_size import dual_averaging_adaptation

    kernel = partial(
        blackjax.nuts.build_kernel(),
        logdensity_fn=log_density,
        inverse_mass_matrix=jnp.ones_like(start),
        max_num_doublings=MAX_DOUBLINGS,
    )
    begin_tuning, tune, tuned_step = dual_averaging_adaptation(TARGET_ACCEPTANCE)

    def transition(carry: tuple[Any, Any], index: jax.Array) -> tuple[tuple[Any, Any], Chain]:
        state, tuning = carry
        warming = index < warmup
        step = jnp.where(warming, jnp.exp(tuning.log_step_size), tuned_step(tuning))
        state, info = kernel(jax.random.fold_in(key, index), state, step_size=step)
        tuning = jax.tree.map(partial(jnp.where, warming), tune(tuning, info.acceptance_rate), tuning)
        return (state, tuning), Chain(state.position, state.logdensity, info.is_divergent)

    first = blackjax.nuts.init(start, log_density), begin_tuning(FIRST_STEP)
    _, chain = jax.lax.scan(transition, first, jnp.arange(warmup + draws))
    return Chain(*(trace[warmup:] for trace in chain))
