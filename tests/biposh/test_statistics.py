import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest
from support import gaussian_alm, latitude_deg

from hpcfg import biposh
from hpcfg.biposh.regions import lowest_apart
from hpcfg.biposh.significance import anisotropy_spectrum, left_out_snr, null_test
from hpcfg.biposh.spectra import Bins, PowerLaw, smooth_ratio
from hpcfg.biposh.splits import draw_cmb_sky
from hpcfg.sky.streams import Streams

ELL = np.arange(301.0)
BINS = Bins.across((40, 300), 1)


def measured(seed, spectrum):
    return spectrum * np.random.default_rng(seed).chisquare(2 * ELL + 1) / (2 * ELL + 1)


@pytest.mark.parametrize("kind", ["F2", "P", "matched"])
def test_the_spectrum_of_isotropic_skies_is_the_papers_equation(kind):
    ell = ELL[:41]
    common, noise = 30 / (ell + 3) ** 1.5, np.array([0.5 + 0 * ell, 0.02 * ell + 0.1])
    estimator = biposh.Estimator(
        kind, common + noise, ell=(8, 40), taper=8, max_L=8, signal_cl=(ell + 1) ** -2.5
    )
    skies = (
        [gaussian_alm((seed, 2), common) + gaussian_alm((seed, side), noise[side]) for side in (0, 1)]
        for seed in range(500)
    )
    spectra = np.array([hp.alm2cl(estimator(*sky)) for sky in skies])[:, 1:]
    expected = estimator.form.weights.noise(common + noise, common)[1:]
    assert np.abs((spectra.mean(axis=0) - expected) / (spectra.std(axis=0) / np.sqrt(500))).max() < 3.5


def test_null_p_values_are_uniform_and_an_excess_on_any_scale_is_found():
    L = np.arange(33)
    spectra = np.random.default_rng(0).chisquare(2 * L + 1, (400, 100, 33)) / (2 * L + 1)
    assert kstest([null_test(each[0], each[1:])[1] - 0.005 for each in spectra], "uniform").pvalue > 0.01
    for excess in (1 + 20 * (L == 1), 1 + 0.6 * (L > 16)):
        sigma, p_value = null_test(excess, spectra[0, 1:])
        assert p_value == 0.01 and sigma > 4


def test_isotropic_power_under_a_mask_is_no_anisotropy():
    mask, ripple = gaussian_alm(0, np.ones(9)), gaussian_alm(1, np.arange(9) > 0)
    np.testing.assert_allclose(anisotropy_spectrum(7 * mask + ripple, mask), hp.alm2cl(ripple), atol=1e-12)


@given(st.integers(4, 50))
def test_a_simulation_is_judged_by_the_others(count):
    values = np.random.default_rng(count).standard_normal(count)
    expected = (values[0] - values[1:].mean()) / values[1:].std(ddof=1)
    assert left_out_snr(values[0] - values.mean(), values.var(ddof=1), count) == pytest.approx(expected)


def test_the_noise_window_is_one_unless_the_data_call_for_more():
    white, knee = np.ones(301), 1.2 * (1 + (50 / (ELL + 1)) ** 2)
    assert sum(np.all(smooth_ratio(measured(seed, white), white, BINS) == 1) for seed in range(100)) >= 97
    np.testing.assert_allclose(smooth_ratio(measured(0, knee), white, BINS)[45:], knee[45:], rtol=0.06)


def test_a_power_law_comes_back_and_no_foreground_gives_none():
    shape = 2 * np.pi / (80 * 81) * (np.maximum(ELL, 1) / 80) ** -2.3
    totals = {"E": measured(1, 50 * shape), "B": measured(2, 24 * shape)}
    law = PowerLaw.fit(totals, totals, BINS)
    assert (law.amplitudes["E"], law.amplitudes["B"], law.slope) == pytest.approx((50, 24, -2.3), rel=0.02)
    assert PowerLaw.fit({"B": -0.01 * shape}, totals, BINS).amplitudes == {"B": 0}


def test_the_temperature_is_correlated_with_e():
    flat = np.ones(101)
    sky = draw_cmb_sky({"TT": 9 * flat, "EE": 4 * flat, "BB": flat, "TE": -3 * flat}, 100, Streams(0))
    powers = np.average(hp.alm2cl([sky[field] for field in "TEB"]), axis=1, weights=2 * np.arange(101) + 1)
    np.testing.assert_allclose(powers, [9, 4, 1, -3, 0, 0], atol=0.3)


@given(st.integers(0, 100), st.floats(5, 60))
def test_ranked_places_rise_and_keep_their_distance(seed, separation):
    values, directions = np.random.default_rng(seed).random(768), np.transpose(hp.pix2vec(8, np.arange(768)))
    chosen = lowest_apart(values, directions, 6, separation)
    assert chosen[0] == values.argmin() and np.all(np.diff(values[chosen]) > 0)
    cosines = directions[chosen] @ directions[chosen].T
    assert np.degrees(np.arccos(cosines[np.triu_indices(len(chosen), 1)].max())) >= separation


def test_mock_skies_have_the_local_power_and_its_mean():
    latitude, flat = latitude_deg(64), 1.0 * (np.arange(101) >= 2)
    power = np.select([latitude > 30, latitude > 0, latitude > -30], [4, 1, -1], np.nan)
    qu = biposh.mock_sky(power, np.array([2 * flat, flat]), np.random.default_rng(0))
    local = np.sum(qu**2, axis=0) / (3 * (101**2 - 4) / (4 * np.pi))
    assert np.isnan(local[latitude < -31]).all() and not local[power < 0].any()
    assert np.nanmean(local) == pytest.approx(np.nanmean(power), rel=0.05)
    assert local[power == 4].mean() / local[power == 1].mean() == pytest.approx(4, rel=0.1)
