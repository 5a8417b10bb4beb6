from typing import NamedTuple

import jax
import numpy as np
import pytest

from hpcfg.smica.sampler import Chains, sample


class Gaussian(NamedTuple):
    mean: float
    sigma: float

    def log_density(self, position):
        return -(((position - self.mean) / self.sigma) ** 2).sum() / 2

    def r(self, position):
        return position[..., 0]


def test_fits_side_by_side_keep_their_own_targets_whatever_their_company():
    targets = [Gaussian(0.0, 1.0), Gaussian(2.0, 0.5), Gaussian(np.nan, 1.0)]
    fits = [Chains(target, np.eye(4, 2), seed) for seed, target in enumerate(targets)]
    with jax.enable_x64():
        *sound, broken = sample(fits, warmup=100, draws=400, width=3)
        (alone,) = sample(fits[:1], warmup=100, draws=400, width=3)
    for target, draws in zip(targets, sound, strict=False):
        assert draws.converged
        assert draws.r.mean() == pytest.approx(target.mean, abs=4 * target.sigma / np.sqrt(draws.ess))
        assert draws.r.std() == pytest.approx(target.sigma, rel=0.12)
    assert not broken.converged
    np.testing.assert_array_equal(alone.r, sound[0].r)
