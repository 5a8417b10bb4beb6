"""An observation in splits: the mean of each channel's splits, and the noise that their differences show."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hpcfg.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from hpcfg.smica.survey import Survey
from hpcfg.sphere.alm import alm_size

E, B = 0, 1
CHANCE = 2  # a correlation counts as far as its square exceeds this many times what chance gives
LEAST_EIGENVALUE = 0.01  # of the noise's correlation matrix


@dataclass(frozen=True)
class Observation:
    """Windowed E and B modes with the beams removed. A single map is one split, which departs by nothing."""

    mean: ComplexArray  # [(E, B), channel, lm]
    departures: ComplexArray  # [split, (E, B), channel, lm] from the mean; zero past a channel's last split
    splits: IntArray  # [channel]

    @classmethod
    def of(cls, survey: Survey, maps: Sequence[Iterable[FloatArray]], splits: IntArray) -> Self:
        """`maps` is each channel's Q/U splits, which are held only one at a time."""
        departures = np.zeros((splits.max(), 2, splits.size, alm_size(survey.lmax)), complex)
        mean = np.zeros_like(departures[0])
        for channel, (each, count) in enumerate(zip(maps, splits, strict=True)):
            modes = np.array([survey.e_and_b_modes(qu, channel) for qu in each])
            mean[:, channel] = modes.mean(axis=0)
            departures[:count, :, channel] = modes - mean[:, channel]
        return cls(mean, departures, splits)

    def mixed(self, survey: Survey, matrices: FloatArray) -> Self:
        """With the channels mixed by a matrix [bin, channel, channel] for each bin."""
        return replace(
            self, mean=survey.mix(self.mean, matrices), departures=survey.mix(self.departures, matrices)
        )

    def with_sky(self, sky: ComplexArray) -> Self:
        return replace(self, mean=self.mean + sky)

    def measured_noise(self, survey: Survey) -> FloatArray:
        """The B-mode noise [bin, channel, channel] of the mean, even of unequal splits; 0 for a single map."""
        power = np.sum([survey.band_powers(each[B]) for each in self.departures], axis=0)
        return power * split_alike(self.splits) / np.maximum(self.splits * (self.splits - 1), 1)


def split_alike(splits: IntArray) -> BoolArray:
    """The pairs of channels that have as many splits. Only those may share noise."""
    return splits[:, None] == splits


def steadied(noise: FloatArray, modes: FloatArray) -> FloatArray:
    """`noise` [bin, channel, channel] without the correlations that `modes` [bin, channel] leave to chance.

    Weights made from chance correlations would seek out the combinations whose noise came out too low.
    """
    sigma = np.sqrt(np.einsum("qii->qi", noise))
    outer, unit = sigma[:, :, None] * sigma[:, None], np.eye(sigma.shape[1])
    excess = np.mean(modes[:, None] * (noise / outer) ** 2, axis=0)
    kept = 1 - CHANCE / np.maximum(excess, CHANCE)
    values, vectors = np.linalg.eigh(np.where(unit, 1, kept * noise / outer))
    return outer * ((vectors * np.maximum(values, LEAST_EIGENVALUE)[:, None]) @ vectors.mT)


def recolouring(before: FloatArray, after: FloatArray) -> FloatArray:
    """The matrices that take fields with the covariances `before` to fields with `after`."""
    return np.linalg.cholesky(after) @ np.linalg.inv(np.linalg.cholesky(before))
