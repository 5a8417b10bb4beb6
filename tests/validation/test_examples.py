"""The examples of docs/your-own-maps.md, on public data."""

import shutil
import sys

import numpy as np
import pytest
from support import ROOT, assert_outputs_complete, datasets, launch, read_seen, summary_of

pytestmark = pytest.mark.slow


def beside_the_data(example, data, folder):
    for path in data.iterdir():
        (folder / path.name).symlink_to(path)
    return shutil.copy(ROOT / "examples" / example, folder)


def test_forecast_on_real_foregrounds_and_its_observed_maps(shared_data, tmp_path):
    run_file = beside_the_data("so_forecast.toml", shared_data / "so_d1s1", tmp_path)
    launch("hpcfg", "smica", run_file, "--out", tmp_path / "study", ranks=2)
    null, injected = summary_of(tmp_path / "study")["cells"]
    assert injected["r_mean"] - null["r_mean"] == pytest.approx(0.01, abs=0.001)
    assert null["unconverged"] == injected["unconverged"] == 0

    observed = tmp_path / "study" / "observed" / f"{injected['name']}_0" / "analyse.toml"
    launch(
        "hpcfg",
        "smica",
        observed,
        "--out",
        tmp_path / "data",
        "--set=seed=2",
        "--set=realizations=16",
        ranks=2,
    )
    assert_outputs_complete(tmp_path / "data")
    data = summary_of(tmp_path / "data")["data"]
    in_study = datasets(tmp_path / "study")[f"cells/{injected['name']}/r_draws"][0].mean()
    print(null, injected, data, in_study, sep="\n")
    assert data["converged"] and abs(data["r"] - in_study) < data["sigma"] / 2


def test_planck_like_splits_scatter_about_the_noise_free_map_by_sigma(shared_data, tmp_path):
    run_file = beside_the_data("planck_like.toml", shared_data / "planck_like", tmp_path)
    launch(sys.executable, ROOT / "examples" / "make_splits.py", cwd=tmp_path)
    launch("hpcfg", "biposh", run_file, "--out", tmp_path / "noisy", ranks=2)
    assert_outputs_complete(tmp_path / "noisy")

    overrides = ["--set", 'data.splits=["pysm_s1d1_353.fits", "pysm_s1d1_353.fits"]', "--set", "realizations=2"]
    launch("hpcfg", "biposh", run_file, "--out", tmp_path / "clean", *overrides)
    assert summary_of(tmp_path / "clean")["identical_splits"]
    truth = sum(read_seen(tmp_path / "clean" / "maps" / f"P_{name}.fits") for name in ("r_eff", "mean_field"))
    r_eff, sigma, r95 = (
        read_seen(tmp_path / "noisy" / "maps" / f"P_{name}.fits") for name in ("r_eff", "sigma", "r95")
    )
    rms, covered = (
        np.sqrt(np.nanmean(((r_eff - truth) / sigma) ** 2)),
        np.mean((r95 > truth)[np.isfinite(r95)]),
    )
    print(f"rms {rms:.3f}, r95 covers {covered:.3f}")
    assert 0.85 < rms < 1.15 and covered > 0.93
