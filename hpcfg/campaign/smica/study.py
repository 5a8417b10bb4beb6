"""The work of a SMICA simulation study: pure functions from a plan and an index to a record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np

from hpcfg import smica
from hpcfg.arrays import ComplexArray, FloatArray
from hpcfg.campaign.smica.batches import CellFit, finish_cells, recording_failure
from hpcfg.campaign.smica.fits import fit_inputs, start_of
from hpcfg.campaign.smica.plan import SmicaPlan
from hpcfg.files.results import Record
from hpcfg.files.schema import ModelChoice
from hpcfg.sky.cmb import CmbSky, draw_cmb
from hpcfg.smica.calibration import Calibration, calibration_draw

CALIBRATION_STAGE, CALIBRATION_FIELDS = "calibrate", "calibration/fields"


def calibrate(plan: SmicaPlan, index: int) -> Record:
    streams = plan.streams.branch("calibration", index)
    return {CALIBRATION_FIELDS: calibration_draw(plan.survey, plan.spectra, streams)}


def cmb_of(plan: SmicaPlan, index: int) -> CmbSky:
    return draw_cmb(plan.streams.branch("study", index), plan.spectra)


def cmb_and_noise(plan: SmicaPlan, index: int, cmb: ComplexArray) -> Iterator[FloatArray]:
    """Each channel's map of the sky `cmb`. All cells share a realization's draws."""
    survey, streams = plan.survey, plan.streams.branch("study", index)
    seen = cache(partial(survey.observe, cmb))
    return (seen(twin) + survey.draw_noise(streams, channel) for channel, twin in enumerate(survey.twins))


def simulated_b_modes(plan: SmicaPlan, index: int, cmb: CmbSky) -> dict[float, ComplexArray]:
    """The B modes [channel, lm] of CMB and noise by r. The steps are linear, so more tensors add afterwards."""
    survey, (first, *others) = plan.survey, plan.run.cmb.r
    maps = cmb_and_noise(plan, index, cmb.at(first))
    modes = np.array([survey.b_modes(qu, channel) for channel, qu in enumerate(maps)])
    tensors = cache(lambda channel: survey.b_modes(survey.observe(cmb.tensor, channel), channel))
    return {first: modes} | {
        r: modes + (r**0.5 - first**0.5) * np.array([*map(tensors, survey.twins)]) for r in others
    }


@dataclass(frozen=True)
class Study:
    """A calibrated plan."""

    plan: SmicaPlan
    calibrations: Mapping[str, Calibration]  # by band configuration

    @classmethod
    def calibrated(cls, plan: SmicaPlan, draws: FloatArray) -> Self:
        calibrations = {
            name: Calibration.from_draws(draws, plan.survey, used) for name, used in plan.bands.items()
        }
        return cls(plan, calibrations)

    def realize(self, indices: Sequence[int], batch: int = 1) -> list[Record]:
        """Simulate some skies, and fit each in every cell. `batch` is the most that come at once."""
        fits = [fit for index in indices for fit in self._begin(index)]
        chi2_modes = {name: each.noise_modes for name, each in self.calibrations.items()}
        return finish_cells(fits, self.plan, batch, chi2_modes)

    def _begin(self, index: int) -> Iterator[CellFit]:
        """Simulate one sky, and find its peak in every cell. No alm but the residual's outlive this."""
        plan, survey, cmb = self.plan, self.plan.survey, cmb_of(self.plan, index)
        simulated = simulated_b_modes(plan, index, cmb)
        inputs = {r: survey.true_b_modes(cmb.at(r)[1]) for r in simulated}
        for cell in plan.cells:
            alm = (simulated[cell.r] + plan.fixed_modes[cell.sky])[plan.bands[cell.bands]]
            covariance, streams = survey.band_powers(alm), plan.streams.branch("study", index, cell.name)
            fit = CellFit(index, cell, {"covariance": covariance})
            with recording_failure(fit):
                powers, n_fg = self.band_powers(cell.bands, covariance, cell.choice)
                fit.start = start_of(powers, cell.choice, n_fg, plan.run.fit, streams)
                residual = survey.combine(alm - inputs[cell.r], fit.start.best.cmb_weights)
                fit.record["residual_alm"] = residual.astype(np.complex64)
            yield fit

    def band_powers(
        self, bands: str, covariance: FloatArray, choice: ModelChoice
    ) -> tuple[smica.BandPowers, int]:
        """What a model is fitted to, and its number of components."""
        calibration = self.calibrations[bands]
        powers = calibration.band_powers(covariance)
        return fit_inputs(
            self.plan, powers, choice, calibration.lensing, calibration.null, calibration.modes_of
        )
