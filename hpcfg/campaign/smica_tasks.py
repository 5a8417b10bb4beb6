"""The work of a SMICA campaign: pure functions from a plan and an index to a record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from hpcfg import smica
from hpcfg.arrays import ComplexArray, FloatArray
from hpcfg.campaign.smica_batches import CellFit, finish_cells, recording_failure
from hpcfg.campaign.smica_fits import data_record, data_summary, fit_record, start_of
from hpcfg.campaign.smica_plan import Foreground, SmicaPlan
from hpcfg.files.results import Record
from hpcfg.files.schema import ModelChoice
from hpcfg.sky.cmb import CmbSky, draw_cmb
from hpcfg.smica.calibration import Calibration, calibration_draw
from hpcfg.smica.counting import count_components

CALIBRATION_FIELDS = "calibration/fields"


def calibrate(plan: SmicaPlan, index: int) -> Record:
    streams = plan.streams.branch("calibration", index)
    return {CALIBRATION_FIELDS: calibration_draw(plan.survey, plan.spectra, streams)}


def cmb_of(plan: SmicaPlan, index: int) -> CmbSky:
    return draw_cmb(plan.streams.branch("study", index), plan.spectra)


def cmb_and_noise(plan: SmicaPlan, index: int, cmb: CmbSky, channel: int) -> Iterator[FloatArray]:
    """One channel's map at each r of the run. All cells share a realization's draws."""
    noise = plan.survey.draw_noise(plan.streams.branch("study", index), channel)
    return (plan.survey.observe(cmb.at(r), channel) + noise for r in plan.run.cmb.r)


def simulated_b_modes(plan: SmicaPlan, index: int, cmb: CmbSky) -> ComplexArray:
    """The B modes [r, channel, lm] of CMB and noise. The steps are linear, so foregrounds add afterwards."""
    per_channel = [
        [plan.survey.b_modes(qu, channel) for qu in cmb_and_noise(plan, index, cmb, channel)]
        for channel in range(len(plan.survey.channels))
    ]
    return np.swapaxes(per_channel, 0, 1)


@dataclass(frozen=True)
class Study:
    """A calibrated plan."""

    plan: SmicaPlan
    calibrations: Mapping[str, Calibration]  # by band configuration
    foregrounds: Mapping[Foreground, ComplexArray]  # B modes [channel, lm]
    data: Record  # the fit to the observed maps, if there are any
    data_summary: Record

    @classmethod
    def calibrated(cls, plan: SmicaPlan, draws: FloatArray) -> Self:
        calibrations = {
            name: Calibration.from_draws(draws, plan.survey, used) for name, used in plan.bands.items()
        }
        study = cls(plan, calibrations, plan.fixed_modes, {}, {})
        return study._with_data() if plan.run.observed else study

    def realize(self, indices: Sequence[int], batch: int = 1) -> list[Record]:
        """Simulate some skies, and fit each in every cell. `batch` is the most that come at once."""
        fits = [fit for index in indices for fit in self._begin(index)]
        finish_cells(
            fits, self.plan, batch, {name: each.noise_modes for name, each in self.calibrations.items()}
        )
        return [
            {
                f"cells/{fit.cell.name}/{name}": value
                for fit in fits
                if fit.index == index
                for name, value in fit.record.items()
            }
            for index in indices
        ]

    def _begin(self, index: int) -> Iterator[CellFit]:
        """Simulate one sky, and find its peak in every cell. No alm but the residual's outlive this."""
        plan, survey, cmb = self.plan, self.plan.survey, cmb_of(self.plan, index)
        simulated = dict(zip(plan.run.cmb.r, simulated_b_modes(plan, index, cmb), strict=True))
        inputs = {r: survey.true_b_modes(cmb.at(r)[1]) for r in simulated}
        for cell in plan.cells:
            alm = (simulated[cell.r] + self.foregrounds[cell.sky])[plan.bands[cell.bands]]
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
        run, survey, calibration = self.plan.run, self.plan.survey, self.calibrations[bands]
        powers = calibration.band_powers(covariance)
        if run.cmb.a_lens_sigma:
            powers = replace(powers, lensing_error=calibration.lensing * run.cmb.a_lens_sigma / run.cmb.a_lens)
        n_fg = count_components(powers, null=calibration.null) if choice.n_fg == "auto" else choice.n_fg
        if run.fit.mode_count == "paper":
            return replace(powers, modes=np.diff(np.square(survey.edges)) * survey.sky_fraction), n_fg
        return replace(
            powers, modes=calibration.modes_of(smica.best_fit(powers, model=choice.model, n_fg=n_fg))
        ), n_fg

    def _with_data(self) -> Self:
        """Fit the observed maps, and simulate from here on with the foregrounds that the fit finds."""
        plan, survey, choices = self.plan, self.plan.survey, self.plan.run.fit.choices
        ((bands, calibration),), ((sky, alm),) = self.calibrations.items(), plan.fixed_modes.items()
        covariance = survey.band_powers(alm)
        powers, n_fg = self.band_powers(bands, covariance, choices[0])
        best, fit = fit_record(
            powers, choices[0], n_fg, plan.run.fit, plan.streams.branch("data"), calibration.noise_modes
        )
        fit["cmb"] = survey.grid.embed(survey.unwindowed(survey.combine(alm, best.cmb_weights)))
        return replace(
            self,
            foregrounds={sky: survey.combine(alm, best.foreground_filter)},
            data=data_record(best, fit, survey.band_power_windows(), calibration.leakage),
            data_summary=data_summary(fit, choices, partial(self.band_powers, bands, covariance)),
        )
