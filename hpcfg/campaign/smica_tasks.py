"""The work of a SMICA campaign: pure functions from a plan and an index to a record."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from hpcfg import smica
from hpcfg.arrays import ComplexArray, FloatArray
from hpcfg.campaign.smica_plan import SmicaPlan
from hpcfg.files.results import Record
from hpcfg.sky.cmb import CmbSky, draw_cmb
from hpcfg.sky.streams import Streams
from hpcfg.smica.calibration import Calibration, calibration_draw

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
    foregrounds: ComplexArray  # B modes [channel, lm]
    data: Record  # the fit to the observed maps, if there are any

    @classmethod
    def calibrated(cls, plan: SmicaPlan, draws: FloatArray) -> Self:
        survey, alm = plan.survey, plan.fixed_modes
        calibrations = {name: Calibration.from_draws(draws, survey, used) for name, used in plan.bands.items()}
        if not plan.run.observed:
            return cls(plan, calibrations, alm, {})
        (calibration,) = calibrations.values()
        best, record = _fit(plan, calibration, alm, plan.streams.branch("data"))
        cleaned = survey.grid.embed(survey.unwindowed(survey.combine(alm, best.cmb_weights)))
        data = {f"data/{name}": value for name, value in {**record, "cmb": cleaned}.items()}
        return cls(plan, calibrations, survey.combine(alm, best.foreground_filter), data)

    def realize(self, index: int) -> Record:
        """Simulate one sky, and fit it in every cell."""
        plan, survey, cmb = self.plan, self.plan.survey, cmb_of(self.plan, index)
        at_r = dict(zip(plan.run.cmb.r, simulated_b_modes(plan, index, cmb) + self.foregrounds, strict=True))
        records = {}
        for cell in plan.cells:
            alm = at_r[cell.r][plan.bands[cell.bands]]
            streams = plan.streams.branch("study", index, cell.name)
            best, record = _fit(plan, self.calibrations[cell.bands], alm, streams)
            residual = survey.combine(alm - survey.true_b_modes(cmb.at(cell.r)[1]), best.cmb_weights)
            for name, value in {**record, "residual_alm": residual.astype(np.complex64)}.items():
                records[f"cells/{cell.name}/{name}"] = value
        return records


def _fit(
    plan: SmicaPlan, calibration: Calibration, alm: ComplexArray, streams: Streams
) -> tuple[smica.BestFit, Record]:
    settings = plan.run.fit
    bands = calibration.band_powers(plan.survey.band_powers(alm), n_fg=settings.n_fg)
    seed = int(streams.generator("sampler").integers(2**31))
    posterior = smica.fit(bands, seed=seed, **settings.model_dump(exclude={"bin_edges", "separation"}))
    best = posterior.best
    return best, {
        "covariance": bands.covariance,
        "modes": bands.modes,
        "mixing": best.mixing,
        "cmb_weights": best.cmb_weights,
        "r_map": best.r,
        "sigma_fisher": best.sigma_fisher,
        "chi2": calibration.noise_modes @ best.mismatch,
        "dof": best.dof,
        "r_draws": posterior.r,
        "ess": posterior.ess,
        "r_hat": posterior.r_hat,
        "divergences": posterior.divergences,
        "converged": posterior.converged,
    }
