"""A model is the CMB and some foreground parts, which share one flat vector of parameters, r first."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.smica.likelihood import Components, Tensor


def static() -> Any:
    """A field that shapes the computation, so that JAX compiles for each of its values."""
    return field(metadata={"static": True})


class Term(NamedTuple):
    """What a part contributes at its parameters."""

    components: Components
    log_constraint: Tensor = 0.0  # what is known from elsewhere, which counts in the peak and the profile
    log_volume: Tensor = 0.0  # the rest of the prior, which counts only in the posterior


class Part(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def unconstrained(self) -> int:
        """The degrees of freedom that its parameters take from the data."""

    @property
    def stiffness(self) -> FloatArray:
        """A curvature for each parameter, which keeps the Fisher matrix regular where data say nothing."""

    def at(self, parameters: jax.Array) -> Term: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cmb:
    """r, and then, if it is fitted, the lensing power in standard deviations of its Gaussian prior."""

    column: FloatArray
    tensor: FloatArray
    lensing: FloatArray
    lensing_error: FloatArray | None

    @property
    def size(self) -> int:
        return 1 if self.lensing_error is None else 2

    @property
    def unconstrained(self) -> int:
        return 1

    @property
    def stiffness(self) -> FloatArray:
        return np.zeros(self.size)

    def at(self, parameters: jax.Array) -> Term:
        power = parameters[0] * self.tensor + self.lensing
        if self.lensing_error is not None:
            power += parameters[1] * self.lensing_error
        return Term(Components(given=((self.column, power),)), -jnp.sum(parameters[1:] ** 2) / 2)


class Model(NamedTuple):
    """Parts side by side, which together can be a part again."""

    parts: tuple[Part, ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def unconstrained(self) -> int:
        return sum(part.unconstrained for part in self.parts)

    @property
    def stiffness(self) -> FloatArray:
        return np.concatenate([part.stiffness for part in self.parts])

    def split(self, point: Tensor) -> Iterator[Tensor]:
        """The parameters of each part."""
        for part in self.parts:
            yield point[: part.size]
            point = point[part.size :]

    def at(self, point: Tensor) -> Term:
        terms = [part.at(own) for part, own in zip(self.parts, self.split(point), strict=True)]
        components, constraints, volumes = zip(*terms, strict=True)
        return Term(sum(components, Components()), sum(constraints), sum(volumes))
