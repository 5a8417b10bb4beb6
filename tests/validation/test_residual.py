"""The residual test's false alarms, its detections and its predictions of the bias."""

import numpy as np
import pytest
from scipy.stats import kstest
from support import ROOT, datasets, launch, summary_of

from hpcfg import smica
from hpcfg.campaign.smica.plan import plan_smica
from hpcfg.campaign.smica.residual import Case, built_in_draw
from hpcfg.campaign.smica.study import CALIBRATION_FIELDS, Study, calibrate, cmb_and_noise, cmb_of
from hpcfg.files.runfile import load_run
from hpcfg.files.schema import SmicaRun
from hpcfg.residual.inference import Expected, Null
from hpcfg.sky.streams import Streams

EXAMPLE = ROOT / "examples" / "residual_test.toml"


def study(out, *overrides):
    launch(
        "hpcfg", "smica", EXAMPLE, "--out", out, *(f"--set={each}" for each in overrides), ranks=2, timeout=3000
    )
    return summary_of(out)["cells"], datasets(out)


@pytest.mark.long
def test_tensors_are_not_mistaken_for_foreground(tmp_path):
    cells, stored = study(tmp_path, "sky={name='low', seed=201}", "cmb.r=[0, 0.01]", "realizations=96")
    for cell in cells:
        p_values = stored[f"residual/{cell['name']}/test_p_value"]
        print(cell["name"], np.sum(p_values < 0.01), kstest(p_values, "uniform").pvalue, cell["residual_test"])
        assert np.sum(p_values < 0.01) <= 4 and kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.long
def test_biased_fits_are_flagged_and_their_bias_is_predicted(tmp_path):
    cells, stored = study(tmp_path)
    for sky in ("medium", "high"):
        blind = [cell for cell in cells if (cell["sky"], cell["model"]) == (sky, "blind")]
        true, predicted = np.array(
            [(cell["r_map_mean"], cell["residual_test"]["bias_mean"]) for cell in blind]
        ).T
        pulls = np.array(
            [
                (stored[f"residual/{cell['name']}/test_bias"] - cell["r_map_mean"])
                / stored[f"residual/{cell['name']}/test_bias_sigma"]
                for cell in blind
            ]
        )
        print(
            sky,
            true,
            predicted,
            f"68% intervals cover {np.mean(np.abs(pulls) < 1):.2f}",
            *(cell["residual_test"] for cell in blind),
            sep="\n",
        )
        assert np.mean(np.abs(predicted / true - 1)) < 0.3 and np.mean(np.abs(pulls) < 1) > 0.6
    rates = np.array(
        [
            (cell["r_map_mean"], cell["residual_test"]["detection_rate"])
            for cell in cells
            if cell["model"] == "blind"
        ]
    )
    bias, rate = rates.T
    assert rate[bias >= 3e-3].mean() >= 0.95 and rate[(bias >= 1e-3) & (bias <= 2e-3)].mean() >= 0.7


@pytest.mark.long
def test_p_values_hold_where_each_sky_gives_its_own_templates_and_weights():
    """As observed maps do. A study shares one set of templates, which is far cheaper."""
    plan = plan_smica(load_run(SmicaRun, str(EXAMPLE), ["sky={name='low', seed=202}", "fit.model=blind"]))
    survey, (cell,) = plan.survey, plan.cells
    calibrated = Study.calibrated(
        plan, np.array([calibrate(plan, index)[CALIBRATION_FIELDS] for index in range(100)])
    )
    pool, rng, p_values = (
        [built_in_draw(plan, 0, Streams(7).branch(index)) for index in range(400)],
        np.random.default_rng(0),
        [],
    )
    for index in range(96):
        maps = list(cmb_and_noise(plan, index, cmb_of(plan, index).at(plan.run.cmb.r[0])))
        b_modes = plan.fixed_modes[cell.sky] + [survey.b_modes(qu, at) for at, qu in enumerate(maps)]
        sky_modes = plan.sky_modes[cell.sky] + [survey.sky_modes(qu, at) for at, qu in enumerate(maps)]
        bands, _ = calibrated.band_powers("split", survey.band_powers(b_modes), cell.choice)
        best, expected = (
            smica.best_fit(bands, model="blind"),
            Expected(bands.noise, bands.lensing, bands.tensor, bands.modes),
        )
        fit = {
            "mixing": best.mixing,
            "cmb_weights": best.cmb_weights,
            "covariance": bands.covariance,
            "r_map": best.r,
        }
        case = Case.of(plan, fit, expected, list(range(9)), sky_modes, b_modes)
        draws = np.array(
            [case.signature.features(case.cleaned(pool[each])) for each in rng.choice(400, 200, replace=False)]
        )
        null = Null.of(
            draws,
            *map(np.array, zip(*(case.signature.response(rng) for _ in range(4)), strict=True)),
            expected,
            case.signature.total,
        )
        p_values.append(null.test(case.signature.features(survey.combine(b_modes, case.weights)))[1])
    print(np.sum(np.less(p_values, 0.01)), kstest(p_values, "uniform").pvalue)
    assert np.sum(np.less(p_values, 0.01)) <= 4 and kstest(p_values, "uniform").pvalue > 0.01
