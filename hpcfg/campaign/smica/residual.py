"""The tasks of the residual test. A case is the data, or a cell of a study as its first fit has it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from hpcfg.arrays import Array, ComplexArray, FloatArray
from hpcfg.campaign.smica.analysis import Replicas
from hpcfg.campaign.smica.plan import Cell, SmicaPlan
from hpcfg.campaign.smica.reduction import FIT_STAGE
from hpcfg.campaign.smica.study import Study, cmb_of
from hpcfg.files.ledger import Ledger
from hpcfg.files.results import Record
from hpcfg.residual.inference import Expected
from hpcfg.residual.signature import Signature
from hpcfg.residual.templates import Templates
from hpcfg.sky.cmb import draw_cmb
from hpcfg.sky.streams import Streams
from hpcfg.smica.search import BRIGHT
from hpcfg.smica.splits import B, recolouring
from hpcfg.smica.survey import deepest

NULL_STAGE, RESPONSE_STAGE, FEATURE_STAGE = "null", "respond", "features"
RESPONSE_DRAWS = 32
DATA = "data"
FIT_KEYS = ("covariance", "cmb_weights", "mixing", "modes", "r_map", "sigma_fisher", "chi2", "dof")

NullDraw = tuple[ComplexArray, ComplexArray, ComplexArray]  # B modes of each channel's noise, scalars and r = 1


class Case(NamedTuple):
    signature: Signature
    expected: Expected
    channels: list[int]
    weights: FloatArray  # [bin, channel], of the cleaned map
    r: float

    @classmethod
    def of(
        cls,
        plan: SmicaPlan,
        fit: Record,
        expected: Expected,
        channels: list[int],
        sky_modes: ComplexArray,
        b_modes: ComplexArray,
    ) -> Self:
        bright = fit["mixing"][:, :BRIGHT]
        templates = Templates.separate(
            plan.survey, sky_modes[channels], b_modes[channels], bright[:, bright.any(axis=0)], expected.noise
        )
        signature = Signature(plan.survey, templates, expected.total(fit["cmb_weights"], fit["covariance"]))
        return cls(signature, expected, channels, fit["cmb_weights"], max(float(fit["r_map"]), 0))

    def cleaned(self, draw: NullDraw) -> ComplexArray:
        noise, scalar, tensor = draw
        return self.signature.survey.combine(
            noise[self.channels] + scalar + np.sqrt(self.r) * tensor, self.weights
        )


@dataclass(frozen=True)
class ResidualTest:
    plan: SmicaPlan
    cases: Mapping[str, Case]
    draw: Callable[[int, Streams], NullDraw]

    @classmethod
    def of_study(cls, study: Study, ledger: Ledger) -> Self:
        """The templates get CMB and noise of their own, as real ones would have."""
        plan, survey, cases = study.plan, study.plan.survey, {}
        streams = plan.streams.branch("templates")
        cmb = draw_cmb(streams, plan.spectra).scalar
        channels = range(len(survey.channels))
        rest = np.array(
            [survey.sky_modes(survey.observe(cmb, at) + survey.draw_noise(streams, at), at) for at in channels]
        )
        for cell in plan.cells:
            if fit := next(iter(good_fits(ledger, cell, plan.run.realizations).values()), None):
                bands = study.calibrations[cell.bands].band_powers(fit["covariance"])
                expected = Expected(bands.noise, bands.lensing, bands.tensor, bands.modes)
                cases[cell.name] = Case.of(
                    plan,
                    fit,
                    expected,
                    plan.bands[cell.bands],
                    plan.sky_modes[cell.sky] + rest,
                    plan.fixed_modes[cell.sky],
                )
        return cls(plan, cases, partial(built_in_draw, plan))

    @classmethod
    def of_data(cls, replicas: Replicas, stored: Record) -> Self:
        analysis, fit = replicas.analysis, {key: stored[f"data/{key}"] for key in (*FIT_KEYS, "noise")}
        plan, experiment = analysis.plan, analysis.experiment
        (sky_modes,), (channels,) = plan.sky_modes.values(), plan.bands.values()
        expected = Expected(fit["noise"], experiment.lensing, experiment.tensor, fit["modes"])
        equalized = np.diagonal(experiment.equalizer, axis1=1, axis2=2).mean(axis=0)[:, None, None] * sky_modes
        case = Case.of(plan, fit, expected, channels, equalized, analysis.data.mean[B])
        return cls(plan, {DATA: case}, partial(_replica_draw, replicas))

    def null(self, index: int) -> Record:
        """One sky of noise and the fitted CMB, cleaned and measured as each case is."""
        draw = self.draw(index, self.plan.streams.branch("null", index))
        record = {}
        for name, case in self.cases.items():
            cleaned = case.cleaned(draw)
            record[path_of(name, "null_features")] = case.signature.features(cleaned)
            if name == DATA:
                record[path_of(name, "null_local")] = case.signature.local(cleaned).astype(np.complex64)
        return record

    def respond(self, index: int) -> Record:
        record: dict[str, FloatArray] = {}
        for name, case in self.cases.items():
            response = case.signature.response(self.plan.streams.generator("response", index))
            record |= zip((path_of(name, key) for key in ("changes", "shares")), response, strict=True)
        return record

    def features(self, ledger: Ledger, index: int) -> Record:
        """Of a study's realization. NaN where its fit failed."""
        plan, cmb, record = self.plan, cmb_of(self.plan, index), {}
        inputs = {r: plan.survey.true_b_modes(cmb.at(r)[B]) for r in plan.run.cmb.r}
        tested = {f"{cell.group}/residual_alm": cell for cell in plan.cells if cell.name in self.cases}
        for path, residual in ledger.read(FIT_STAGE, index, tested).items():
            name, signature = tested[path].name, self.cases[tested[path].name].signature
            record[path_of(name, "features")] = np.full(len(signature.templates.b_modes) + 1, np.nan)
            if np.isfinite(residual).all():
                record[path_of(name, "features")] = signature.features(residual + inputs[tested[path].r])
        return record


def path_of(case: str, key: str) -> str:
    return f"residual/{case}/{key}"


def stack_of(ledger: Ledger, stage: str, count: int, case: str, key: str) -> Array:
    """[task, ...], which is empty if the case has no such dataset."""
    return ledger.stack(stage, count, f"residual/{case}", [key]).get(key, np.empty(0))


def good_fits(ledger: Ledger, cell: Cell, count: int) -> dict[int, Record]:
    """By realization, those that did not fail."""
    rows = ledger.stack(FIT_STAGE, count, cell.group, FIT_KEYS)
    return {
        int(index): {key: values[index] for key, values in rows.items()}
        for index in np.flatnonzero(np.isfinite(rows.get("r_map", [])))
    }


def built_in_draw(plan: SmicaPlan, index: int, streams: Streams) -> NullDraw:
    survey, reference = plan.survey, deepest(plan.survey.channels)
    noise = [survey.b_modes(survey.draw_noise(streams, at), at) for at in range(len(survey.channels))]
    scalar, tensor = (
        survey.b_modes(survey.observe(sky, reference), reference) for sky in draw_cmb(streams, plan.spectra)
    )
    return np.array(noise), scalar, tensor


def _replica_draw(replicas: Replicas, index: int, streams: Streams) -> NullDraw:
    experiment = replicas.analysis.experiment
    noise, scalar, tensor = replicas.analysis.simulator.null_draw(index, streams)
    change = recolouring(experiment.noise, replicas.noise) @ experiment.equalizer
    return experiment.survey.mix(noise, change), experiment.survey.mix(scalar, experiment.equalizer), tensor
