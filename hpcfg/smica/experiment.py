"""The calibration of observed maps, which trusts neither a formula for the noise nor an unfiltered sky."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from hpcfg.arrays import ComplexArray, FloatArray, IntArray
from hpcfg.sky.cmb import Spectra
from hpcfg.smica.band_powers import BandPowers
from hpcfg.smica.best_fit import BestFit
from hpcfg.smica.calibration import independent_modes, relative_covariance
from hpcfg.smica.linear import Linearized
from hpcfg.smica.splits import B, Observation, recolouring, split_alike, steadied
from hpcfg.smica.survey import Survey, deepest

NOISE, TENSOR, SCALAR = range(3)  # the kinds of simulation, each of which has a field for every channel


def experiment_draw(
    survey: Survey, noise: ComplexArray, tensor: ComplexArray, scalar: ComplexArray
) -> FloatArray:
    """Band powers [bin, field, field] of three kinds of B modes [channel, lm]. Tensors are for r = 1."""
    return survey.band_powers(np.concatenate([noise, tensor, scalar]))


@dataclass(frozen=True)
class Experiment:
    """The mean and the scatter of `experiment_draw`, once every channel has the deepest one's transfer."""

    survey: Survey
    splits: IntArray  # [channel]
    equalizer: FloatArray  # [bin, channel, channel]: the diagonal matrices that give them that transfer
    transfer: FloatArray  # [bin], of power, beyond what the survey knows of
    incoherence: FloatArray  # [bin, channel, channel]: sky power that the deepest channel lacks, relative
    noise: FloatArray  # [bin, channel, channel], as simulated
    tensor: FloatArray  # [bin], for r = 1
    lensing: FloatArray  # [bin], from theory
    scalar: FloatArray  # [bin, channel, channel]: lensing, and what E modes leak
    mode_counts: FloatArray  # [kind, kind, bin]
    noise_modes: FloatArray  # of each bin taken alone
    null: FloatArray  # [draw, bin, channel, channel] of noise and a CMB with no tensors

    @classmethod
    def from_draws(cls, draws: FloatArray, survey: Survey, spectra: Spectra, splits: IntArray) -> Self:
        """`draws` is [draw, bin, field, field]."""
        channels, reference = splits.size, deepest(survey.channels)
        noise, tensor, scalar = (slice(kind * channels, (kind + 1) * channels) for kind in range(3))
        tensors = draws.mean(axis=0)[:, tensor, tensor]
        relative = tensors[:, reference] / tensors[:, reference, reference, None]
        scale = np.tile(1 / relative, 3)
        draws = draws * scale[:, :, None] * scale[:, None]
        mean, windows = draws.mean(axis=0), survey.band_power_windows()
        power = np.einsum("qii->qi", mean)

        weights = np.zeros((3, *power.shape))
        weights[NOISE, :, noise] = 1 / power[:, noise] / np.sum(1 / power[:, noise], axis=1, keepdims=True)
        weights[TENSOR, :, tensor.start + reference] = weights[SCALAR, :, scalar.start + reference] = 1
        expected = power[:, :, None] * power[:, None] + mean**2
        variances = [relative_covariance(draws, expected, a, b) for a, b in product(weights, repeat=2)]
        counts = np.reshape([independent_modes(each, survey.coupled_bins) for each in variances], (3, 3, -1))

        theory_tensor, theory_lensing = (windows @ each[B, : windows.shape[1]] for each in spectra[::-1])
        transfer = tensors[:, reference, reference] / theory_tensor
        noise_modes, no_tensors = 1 / np.diag(variances[0]), np.kron([1, 0, 1], np.eye(channels))
        simulated = mean[:, noise, noise] * split_alike(splits)
        return cls(
            survey=survey,
            splits=splits,
            equalizer=np.eye(channels) / relative[:, None],
            transfer=transfer,
            incoherence=mean[:, tensor, tensor] / tensors[:, reference, reference, None, None] - 1,
            noise=steadied(simulated, np.outer(len(draws) * noise_modes, np.ones(channels))),
            tensor=tensors[:, reference, reference],
            lensing=transfer * theory_lensing,
            scalar=mean[:, scalar, scalar],
            # The means have errors of their own, as of one more sky in so many.
            mode_counts=counts / (1 + 1 / len(draws)),
            noise_modes=noise_modes,
            null=no_tensors @ draws @ no_tensors.T,
        )

    @property
    def frequencies_ghz(self) -> FloatArray:
        return np.array([channel.frequency_ghz for channel in self.survey.channels], float)

    @property
    def leakage(self) -> FloatArray:
        """What E modes add [bin] to the deepest channel's B power."""
        reference = deepest(self.survey.channels)
        return self.scalar[:, reference, reference] - self.lensing

    @property
    def chi2_modes(self) -> FloatArray:
        """Noise that is measured scatters a band power by more than noise that is known."""
        return self.noise_modes / (1 + np.mean(self._noise_error))

    def band_powers(self, observation: Observation, depth_error: float) -> BandPowers:
        """What to fit of an equalized observation, with rough mode counts. `depth_error` is for single maps.

        Taking off the measured noise leaves the cross-spectra of the splits. A steadier noise is then put back
        on, which sets only the weights.
        """
        measured, is_split = observation.measured_noise(self.survey), self._noise_error > 0
        noise = self.noise_in(observation)
        covariance = self.survey.band_powers(observation.mean[B]) + is_split * (noise - measured)
        # Filters and holes act a little differently on each beam. What that leaves of the foregrounds is no
        # longer common to the channels, and so counts as noise; as does such leakage.
        power, axes = np.linalg.eigh((covariance - noise - self.scalar) / (1 + self.incoherence))
        noise = noise + (axes * np.maximum(power, 0)[:, None]) @ axes.mT * self.incoherence
        bound = 1 / np.linalg.inv(noise / 2 + self.scalar).sum(axis=(1, 2))
        shared = np.minimum(self.lensing + self.leakage, bound)
        return BandPowers(
            frequencies_ghz=self.frequencies_ghz,
            bandpasses=[channel.band for channel in self.survey.channels],
            covariance=covariance,
            noise=noise + self.scalar - shared[:, None, None],
            modes=self.mode_counts[NOISE, TENSOR],
            tensor=self.tensor,
            lensing=shared,
            depth_error=depth_error * ~is_split,
        )

    def noise_in(self, observation: Observation, best: BestFit | None = None) -> FloatArray:
        """The instrument's noise [bin, channel, channel]: from splits, else simulated, or as `best` fits it."""
        is_split = self._noise_error > 0
        noise = steadied(
            np.where(is_split, observation.measured_noise(self.survey), self.noise),
            np.outer(self.noise_modes, np.where(is_split, self.splits - 1, len(self.null))),
        )
        noise = np.where(is_split, noise * split_alike(self.splits), self.noise)
        return noise if best is None else noise * best.depths[:, :, None] * best.depths[:, None]

    def null_for(self, bands: BandPowers) -> FloatArray:
        """`null` at the noise of `bands`, and scattering as much as they do."""
        mean, floor = self.null.mean(axis=0), bands.noise + bands.lensing[:, None, None]
        change = recolouring(mean, floor)
        return floor + change @ (self.null - mean) @ change.mT * np.sqrt(1 + np.mean(self._noise_error))

    def modes_of(self, observation: Observation, best: BestFit) -> FloatArray:
        """The mode counts at which a fit's likelihood gives r its true variance.

        Each product of two kinds of field has modes of its own, and measured noise adds its own error.
        """
        response, noise = Linearized.about(best).response, self.noise_in(observation, best)
        tensors = max(best.r, 0) * self.tensor[:, None, None] + best.foregrounds
        kinds = response @ np.array([noise, tensors, self.scalar])
        variances = np.einsum("aqij,bqji->abq", kinds, kinds)
        alike = split_alike(self.splits)
        measured = (response * alike * self._noise_error) @ noise @ (response * alike) @ noise
        true = np.sum(variances / self.mode_counts, axis=(0, 1))
        true += np.einsum("qii->q", measured) / self.mode_counts[NOISE, NOISE]
        modes = variances.sum(axis=(0, 1)) / true
        # A foreground fitted with negative power can spoil those sums, but no count lies beyond its parts'.
        least, most = self.mode_counts.min(axis=(0, 1)) / 2, self.mode_counts.max(axis=(0, 1))
        return np.clip(modes, least, most)

    @property
    def _noise_error(self) -> FloatArray:
        """The variance [channel] of the measured noise, relative to that of the mean map's noise power."""
        return (self.splits > 1) / np.maximum(self.splits - 1, 1)
