"""What the pipeline does to noise and to the CMB, measured on simulations of its own.

Band powers are left as the window makes them; the model is taken through the same steps instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hpcfg.arrays import BoolArray, FloatArray
from hpcfg.sky.cmb import Spectra, draw_cmb
from hpcfg.sky.instrument import Channel
from hpcfg.sky.streams import Streams
from hpcfg.smica.band_powers import BandPowers
from hpcfg.smica.best_fit import BestFit
from hpcfg.smica.survey import Survey, deepest

TENSOR, LENSING, LEAKAGE = -3, -2, -1  # the fields that follow the channels' noise


def calibration_draw(survey: Survey, spectra: Spectra, streams: Streams) -> FloatArray:
    """Band powers [bin, field, field] of each channel's noise, then of tensors, lensing and E modes alone.

    With its beam removed the CMB looks alike in every channel, so the deepest stands for them all.
    """
    cmb, reference = draw_cmb(streams, spectra), deepest(survey.channels)
    fields = [survey.b_modes(survey.draw_noise(streams, index), index) for index in range(len(survey.channels))]
    for sky in (cmb.tensor, cmb.scalar * [[0], [1]], cmb.scalar[:1]):
        fields.append(survey.b_modes(survey.observe(sky, reference), reference))
    return survey.band_powers(np.array(fields))


@dataclass(frozen=True)
class Calibration:
    """The mean and the scatter of `calibration_draw`, for one choice of channels."""

    channels: tuple[Channel, ...]
    noise: FloatArray  # [bin, channel]
    tensor: FloatArray  # [bin], for r = 1
    lensing: FloatArray
    leakage: FloatArray
    # [(CMB, CMB x noise, noise), bin]. Noise has more modes, since it is strongest where the window is low.
    mode_counts: FloatArray
    noise_modes: FloatArray  # of each bin taken alone, which sets the scale of chi^2
    null: FloatArray  # [draw, bin, channel, channel] of noise and a CMB with no tensors

    @classmethod
    def from_draws(cls, draws: FloatArray, survey: Survey, channels: Sequence[int]) -> Self:
        """`draws` is [draw, bin, field, field]."""
        power = np.einsum("qii->qi", draws.mean(axis=0))
        # A band power of two Gaussian fields has the variance (C_ii C_jj + C_ij^2) / modes.
        expected = power[:, :, None] * power[:, None] * (1 + np.eye(power.shape[1]))
        noise, signal = np.zeros((2, *power.shape))
        noise[:, channels] = 1 / power[:, channels]
        signal[:, [TENSOR, LENSING]] = power[:, [TENSOR, LENSING]] > 0
        noise, signal = (weights / weights.sum(axis=1, keepdims=True) for weights in (noise, signal))
        pairs = [(signal, signal), (signal, noise), (noise, noise)]
        variances = [relative_covariance(draws, expected, a, b) for a, b in pairs]
        observed = np.eye(power.shape[1])[channels]
        observed[:, [LENSING, LEAKAGE]] = 1
        return cls(
            channels=tuple(survey.channels[index] for index in channels),
            null=observed @ draws @ observed.T,
            noise=power[:, channels],
            tensor=power[:, TENSOR],
            lensing=power[:, LENSING],
            leakage=power[:, LEAKAGE],
            mode_counts=np.array([independent_modes(each, survey.coupled_bins) for each in variances]),
            noise_modes=1 / np.diag(variances[2]),
        )

    @property
    def frequencies_ghz(self) -> FloatArray:
        return np.array([channel.frequency_ghz for channel in self.channels], float)

    def band_powers(self, covariance: FloatArray) -> BandPowers:
        """`covariance` with its model, and with mode counts between those of CMB and of noise."""
        return BandPowers(
            frequencies_ghz=self.frequencies_ghz,
            bandpasses=[channel.band for channel in self.channels],
            covariance=covariance,
            noise=self.noise[:, :, None] * np.eye(len(self.channels)),
            modes=self.mode_counts[1],
            tensor=self.tensor,
            lensing=self.lensing + self.leakage,
        )

    def modes_of(self, best: BestFit) -> FloatArray:
        """The mode counts of a fit's own mix of CMB and noise."""
        cmb = best.peak.bands.cmb(best.r)
        share = cmb / (cmb + np.sum(best.cmb_weights**2 * self.noise, axis=1))
        variance_shares = np.array([share**2, 2 * share * (1 - share), (1 - share) ** 2])
        return 1 / np.sum(variance_shares / self.mode_counts, axis=0)


def relative_covariance(draws: FloatArray, expected: FloatArray, a: FloatArray, b: FloatArray) -> FloatArray:
    """The covariance [bin, bin] of one kind of product, which is 1 / modes within a bin.

    `expected` is each band power's variance for one mode. `a` and `b` [bin, field] weight the two factors.
    """
    scatter = (draws - draws.mean(axis=0)) / np.sqrt(np.where(expected > 0, expected, np.inf))
    weighted = scatter * np.sqrt(a[:, :, None] * b[:, None])
    return np.einsum("npij,nqij->pq", weighted, weighted) / (len(draws) - 1)


def independent_modes(covariance: FloatArray, coupled: BoolArray) -> FloatArray:
    """The likelihood takes bins for independent, so the modes that neighbours share must count only once."""
    variance = np.diag(covariance)
    correlation = covariance / np.sqrt(np.outer(variance, variance))
    return 1 / (variance * np.maximum(np.sum(correlation * coupled, axis=1), 1))
