"""The residual test's false alarms, its detections and its predictions of the bias."""

import numpy as np
import pytest
from scipy.stats import kstest
from support import ROOT, datasets, launch, summary_of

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
    assert rates[rates[:, 0] >= 3e-3, 1].mean() >= 0.95 and rates[rates[:, 0] >= 1e-3, 1].min() >= 0.7
