import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import truncnorm
from support import gaussian_alm, latitude_deg, relative_error
from wigner_sum import direct_sum

import hpcfg
from hpcfg import biposh
from hpcfg.biposh.maps import MapMaker, upper_limit
from hpcfg.campaign.skies import cmb_spectra
from hpcfg.errors import InputError


def noise_like(lmax):
    ell = np.arange(lmax + 1)
    return (1 + (30 / (ell + 1)) ** 2) * np.exp((ell / 400) ** 2)


def assert_matches_direct_sum(kind, ell, taper, max_L, tolerance):
    total_cl = noise_like(ell[1])
    alm1, alm2 = (gaussian_alm(seed, total_cl) for seed in (1, 2))
    estimate = biposh.Estimator(kind, total_cl, ell=ell, taper=taper, max_L=max_L)(alm1, alm2)
    assert estimate.size == hp.Alm.getsize(max_L)
    samples = {(0, 0), (max_L // 2, max_L // 5), (max(max_L - 1, 0), 0), (max_L, max_L), (max_L, max_L // 3)}
    expected = np.array([direct_sum(kind, total_cl, alm1, alm2, ell, taper, L, M) for L, M in samples])
    actual = estimate[[hp.Alm.getidx(max_L, L, M) for L, M in samples]]
    assert np.abs(actual - expected).max() < tolerance * np.sqrt(np.mean(np.abs(estimate) ** 2))


@pytest.mark.parametrize(("kind", "tolerance"), [("P", 1e-3), ("F2", 1e-11)])
@pytest.mark.parametrize(
    ("ell", "taper", "max_L"),
    [((40, 370), 50, 64), ((20, 200), 0, 64), ((2, 100), 0, 64), ((50, 120), 20, 31)],
)
def test_estimators_match_the_direct_wigner_sum(kind, tolerance, ell, taper, max_L):
    assert_matches_direct_sum(kind, ell, taper, max_L, tolerance)


@given(st.integers(2, 30), st.integers(12, 40), st.integers(0, 6), st.integers(1, 14))
def test_p_matches_the_direct_sum_for_any_range(low, width, taper, max_L):
    assert_matches_direct_sum("P", (low, low + width), taper, max_L, 1e-3)


def test_f2_is_the_product_of_two_maps():
    alm1, alm2 = (gaussian_alm(seed, np.arange(31) >= 5) for seed in (1, 2))
    expected = hp.map2alm(hp.alm2map(alm1, 64) * hp.alm2map(alm2, 64), 10)
    longer = hp.resize_alm(alm1, 30, 30, 45, 45)
    assert (
        relative_error(biposh.Estimator("F2", None, ell=(5, 30), taper=0, max_L=10)(longer, alm2), expected)
        < 1e-3
    )


@pytest.mark.parametrize("kind", ["F2", "P"])
def test_a_full_sky_of_r_1_has_a_mean_r_eff_of_1(kind):
    tensor = cmb_spectra(370).tensor[1]
    estimator = biposh.Estimator(kind, noise_like(370))
    maker = MapMaker.build(estimator, np.ones(12 * 64**2), tensor)
    # With cosmic variance taken out, a single sky has to give 1.
    alm = gaussian_alm(0, np.ones(371))
    alm = hp.almxfl(alm, np.sqrt(tensor / hp.alm2cl(alm)))
    assert maker(estimator(alm, alm)).mean() == pytest.approx(1, abs=1e-3)


def test_f_eff_of_the_papers_untapered_band():
    estimator = biposh.Estimator("F2", None, taper=0)
    maker = MapMaker.build(estimator, np.ones(12 * 64**2), cmb_spectra(370).tensor[1])
    assert maker.f_eff == pytest.approx(12.26, rel=0.005)


@pytest.mark.parametrize("kind", ["F2", "P"])
def test_maps_follow_the_local_power_of_modulated_dust_up_to_the_masks_edge(kind):
    dust, sine = np.maximum(np.arange(161.0), 20) ** -2.54, np.sin(np.radians(latitude_deg(128)))
    pattern = np.cos(20 * np.arcsin(sine))
    mask = hpcfg.apodize(sine > -0.5, 15)
    estimator = biposh.Estimator(kind, np.ones(161), ell=(30, 130), taper=15, max_L=32)
    maker = MapMaker.build(estimator, mask, dust, smoothing_deg=3)
    skies = (
        hp.alm2map(gaussian_alm(seed, dust), 128) * np.sqrt(1 + 0.5 * pattern) * mask for seed in range(60)
    )
    mean = np.mean(
        [maker(estimator(alm, alm)) for alm in (hp.map2alm(sky, 130, iter=0) for sky in skies)], axis=0
    )
    seen = np.isfinite(mean)
    assert not seen[latitude_deg(32) < -17].any() and seen[latitude_deg(32) > -12].all()
    smoothed = hp.alm2map(hp.map2alm(pattern, 32), 32, fwhm=np.radians(3))
    slope, level = np.polyfit(smoothed[seen], mean[seen], 1)
    assert (slope, level) == pytest.approx((0.5, 1), abs=0.02)


@given(st.floats(-30, 30), st.floats(0.1, 10))
def test_upper_limit_is_the_quantile_of_a_truncated_gaussian(value, sigma):
    expected = truncnorm.ppf(0.95, -value / sigma, np.inf, value, sigma)
    assert upper_limit(np.array(value), np.array(sigma)) == pytest.approx(expected, rel=1e-6)


def test_short_inputs_are_refused():
    with pytest.raises(InputError, match="total_cl"):
        biposh.Estimator("P", np.ones(100))
    short = gaussian_alm(0, np.ones(100))
    with pytest.raises(InputError, match="370"):
        biposh.Estimator("F2", None)(short, short)
