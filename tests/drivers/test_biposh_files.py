"""BipoSH on small files in Planck's layout."""

import shutil

import healpy as hp
import numpy as np
import pytest
from planck_files import DUST_BB, DUST_EE, DUST_SLOPE, MAPS, dust_amplitude, noise_window, write_planck_files
from support import (
    datasets,
    dust_law,
    gaussian_alm,
    launch,
    qu_maps,
    read_seen,
    relative_error,
    run_tiny,
    summary_of,
    write_fits,
)

from hpcfg.campaign.biposh.plan import plan_biposh
from hpcfg.errors import InputError
from hpcfg.files.runfile import load_run
from hpcfg.files.schema import BiposhRun
from hpcfg.presets import preset_text
from hpcfg.sky.streams import Streams

SMALL = [
    "estimator={ell=[16, 100], taper=15, max_L=16}",
    "mask.apodize_deg=10",
    "second_mask.apodize_deg=10",
    "realizations=3",
    "maps.pixel_window=false",
]


@pytest.fixture(scope="module")
def planck(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planck")
    write_planck_files(folder, 64)
    (folder / "run.toml").write_text(preset_text("biposh-planck"))
    return folder


def plan_of(folder, *overrides, noise=True):
    text = preset_text("biposh-planck")
    (folder / "variant.toml").write_text(
        text if noise else text.replace("[noise]", "#").replace("covariance =", "#")
    )
    return plan_biposh(
        load_run(BiposhRun, str(folder / "variant.toml"), [*SMALL, "estimator.kinds=matched", *overrides])
    )


def test_the_fitted_dust_and_noise_are_those_of_the_files(planck):
    plan = plan_of(planck)
    law, brightness = plan.simulations.power_law, np.average(dust_amplitude(64) ** 2, weights=plan.window**2)
    assert (law.amplitudes["E"], law.amplitudes["B"]) == pytest.approx(
        (DUST_EE * brightness, DUST_BB * brightness), rel=0.2
    )
    assert law.slope == pytest.approx(DUST_SLOPE, abs=0.25)
    np.testing.assert_allclose(
        plan.simulations.noise[0].window[25:], noise_window(np.arange(25, 101)), rtol=0.2
    )
    simulated = plan.simulations.cmb_and_noise(Streams(0), 0)
    differences = [hp.alm2cl(first - second)[16:].mean() for first, second in (simulated, plan.data)]
    assert differences[0] == pytest.approx(differences[1], rel=0.15)
    drawn = plan.simulations.foreground(Streams(0))[0]
    assert hp.alm2cl(drawn)[25:].mean() == pytest.approx(hp.alm2cl(*plan.data)[25:].mean(), rel=0.25)


def test_other_pairs_of_fields_and_frequencies(planck):
    def mean_r_eff(*overrides):
        (analysis,) = plan_of(planck, "estimator.kinds=F2", *overrides).analyses
        return analysis.maker(analysis.data).mean()

    bb = mean_r_eff()
    assert mean_r_eff("data.fields=TB") == pytest.approx(5 * bb, rel=0.15)
    assert mean_r_eff("data.fields=EE") == pytest.approx(2 * bb, rel=0.2)
    assert abs(mean_r_eff("data.fields=EB")) < 0.15 * bb
    # Told that the same dust is at 217 GHz, it takes it to be that much brighter.
    brighter = dust_law(353, 1.59, 19.6) / dust_law(217, 1.59, 19.6)
    assert mean_r_eff("data.frequency_ghz=[217, 353]") == pytest.approx(brighter * bb, rel=0.05)


def test_the_users_simulations_go_through_the_same_steps_as_the_data(planck, tmp_path):
    for index in range(3):
        for split, name in enumerate(MAPS, 1):
            shutil.copy(planck / name, tmp_path / f"sim{index}_{split}.fits")
        write_fits(
            tmp_path / f"cmb{index}.fits",
            qu_maps(*(gaussian_alm((index, mode), np.full(101, 0.1)) for mode in (0, 1)), 64),
            coord="G",
        )
    total, cmb = f"{tmp_path}/sim{{index}}_{{split}}.fits", f"simulations.cmb={tmp_path}/cmb{{index}}.fits"
    plan = plan_of(planck, f"simulations.total={total}", noise=False)
    assert relative_error(plan.simulations.cmb_and_noise(Streams(0), 2), plan.data) < 1e-12
    assert plan.total_cl[0, 30:].mean() == pytest.approx(
        hp.alm2cl(plan.data[0])[30:].mean() / np.mean(plan.window**2), rel=0.1
    )
    added = (
        plan_of(planck, f"simulations.noise={total}", cmb, noise=False).simulations.cmb_and_noise(Streams(0), 1)
        - plan.data
    )
    assert hp.alm2cl(*added)[45:90].mean() / np.mean(plan.window**2) == pytest.approx(0.1, rel=0.2)
    with pytest.raises(InputError, match=r"sim3_1\.fits does not exist.*lower realizations to 3"):
        plan_of(planck, f"simulations.total={total}", "realizations=5", noise=False)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("noise.variance_scale=1e-6", "check the units"),
        ("noise={depth_uk_arcmin=6e8, window=false}", "split . is about .*e-06 times as noisy"),
        ("region.0.centre_deg=[266, -29]", "region BICEP has no pixel"),
        ("trials=5", "simulated sky"),
        ("simulations.noise=n{index}.fits", "split"),
        ("estimator.kinds=discs", "F2, P or matched"),
    ],
)
def test_settings_that_cannot_work_are_refused(planck, override, message):
    with pytest.raises(InputError, match=message):
        plan_of(planck, override)


@pytest.mark.slow
def test_regions_and_mocks_need_no_new_simulations(planck, tmp_path):
    def run(*overrides):
        settings = [*SMALL, "realizations=120", "estimator.more_bands=[[50, 100]]", *overrides]
        return launch(
            "hpcfg",
            "biposh",
            planck / "run.toml",
            "--out",
            tmp_path,
            *(f"--set={each}" for each in settings),
            ranks=2,
        )

    assert "CONTAMINATED" in run().stdout
    polar = 'region=[{name="<b>pole", centre_deg=[192.86, 27.13], radius_deg=20, coordinates="equatorial"}]'
    assert "simulate:" not in run(polar, "output.mock_skies=8", "output.smoothings_deg=[5]").stdout
    summary, stored = summary_of(tmp_path), datasets(tmp_path)
    assert summary["lead"] == "matched" and "&lt;b&gt;pole" in (tmp_path / "report.html").read_text()
    assert len(summary["estimators"]) == 10
    assert (
        0
        < np.nanmedian(np.abs(stored["estimators/P/mask_difference"]))
        < 0.2 * np.nanmean(stored["estimators/P/r_eff"])
    )

    (region,), r_eff = summary["estimators"]["P"]["regions"], read_seen(tmp_path / "maps/P_r_eff.fits")
    assert region["r_eff"] == pytest.approx(
        np.nanmean(r_eff[hp.query_disc(32, [0, 0, 1], np.radians(20))]), rel=0.01
    )
    place = summary["estimators"]["P"]["smoothed"][0]["cleanest"][0]
    assert place["r95"] == np.nanmin(read_seen(tmp_path / "maps/P_5deg_r95.fits"))
    np.testing.assert_allclose(
        hp.Rotator(coord="GC")(*place["galactic_deg"], lonlat=True) % 360,
        np.array(place["equatorial_deg"]) % 360,
    )

    # The paper's error counts one chance correlation of the two.
    null, one, both = (stored[f"estimators/P/{name}"] ** 2 for name in ("sigma_null", "sigma_data_cn", "sigma"))
    assert np.nansum(both - null) == pytest.approx(2 * np.nansum(one - null), rel=0.15)

    mocks = np.array([hp.read_map(tmp_path / f"maps/mock_{index:04d}.fits", field=None) for index in range(8)])
    local = hp.ud_grade(
        np.where(mocks[0, 0] == hp.UNSEEN, hp.UNSEEN, np.mean(mocks**2, axis=(0, 1))), 8, pess=True
    )
    seen = local != hp.UNSEEN
    assert np.corrcoef(local[seen], hp.ud_grade(dust_amplitude(64) ** 2, 8)[seen])[0, 1] > 0.6


@pytest.mark.slow
def test_a_peaks_p_value_is_how_often_other_clean_skies_have_a_higher_one(tmp_path):
    run_tiny(
        "biposh",
        tmp_path / "out",
        "data.foreground_scale=0",
        "realizations=400",
        "trials=200",
        "estimator.kinds=F2",
        "estimator.paper_errors=false",
    )
    stored = datasets(tmp_path / "out")
    (analysis,) = plan_biposh(load_run(BiposhRun, str(tmp_path / "out/run.toml"))).analyses
    seen = analysis.maker.trusted
    clean = (
        analysis.maker(stored["trials/F2/clean_lm"].astype(complex)) - stored["estimators/F2/mean_field"][seen]
    )
    highest = np.max(clean / stored["estimators/F2/sigma_null"][seen], axis=1)
    for peak in summary_of(tmp_path / "out")["estimators"]["F2"]["peaks"]:
        assert peak["p_value"] == pytest.approx(np.mean(highest >= peak["snr"]), abs=0.12)


@pytest.mark.slow
def test_the_cleanest_patch_stays_under_its_limit_though_it_was_picked(tmp_path):
    settings = ["realizations=300", "trials=200", "estimator.kinds=matched", "estimator.paper_errors=false"]
    run_tiny(
        "biposh", tmp_path / "out", *settings, "noise.depth_uk_arcmin=1500", "output.smoothings_deg=[28, 40]"
    )
    stored, patch = datasets(tmp_path / "out"), summary_of(tmp_path / "out")["cleanest_patch"]
    (analysis,) = plan_biposh(load_run(BiposhRun, str(tmp_path / "out/run.toml"))).analyses
    skies = stored["trials/matched/contaminated_lm"] - stored["estimators/matched/null_lm"].mean(axis=0)
    makers = {fwhm: analysis.maker.smoothed(fwhm) for fwhm in (28, 40)}
    r_eff, truth = (
        np.hstack([maker(each) for maker in makers.values()]) for each in (skies, analysis.noise_free)
    )
    sigma = np.hstack([stored[f"smoothed/matched_{fwhm}deg/sigma"][analysis.maker.trusted] for fwhm in makers])

    def coverage(sigmas):
        limits = np.maximum(r_eff, 0) + sigmas * sigma
        return np.mean(limits.min(axis=1) > truth[limits.argmin(axis=1)]), np.mean(
            np.all(limits > truth, axis=1)
        )

    (picked, everywhere), (_, naive) = coverage(patch["sigmas"]), coverage(1.645)
    print(
        f"{patch['sigmas']:.2f} sigmas cover {picked:.1%} of picks, and {everywhere:.1%} of maps; {naive:.1%}"
    )
    assert picked >= everywhere > 0.91 and naive < 0.7
