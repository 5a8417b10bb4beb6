import healpy as hp
import numpy as np
import pytest
from support import flat_spectrum, gaussian_alm, latitude_deg, qu_maps, relative_error

import hpcfg
from hpcfg.errors import InputError
from hpcfg.sphere.band_limit import coarsest_band_limited

NSIDE, LMAX = 64, 80
E, B = (gaussian_alm(seed, flat_spectrum(100)) for seed in (1, 2))
MASK = hpcfg.apodize(hp.ang2vec(1.0, 2.0) @ np.array(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))) > 0.3, 25)
IN_BAND = hp.Alm.getlm(LMAX)[0] >= 20


@pytest.mark.parametrize("method", ["pure", "template"])
def test_b_modes_are_those_of_the_masked_b_map(method):
    # The pure estimator masks the curl of the polarization, which is B times this factor.
    ell = np.maximum(np.arange(101.0), 2)
    factor = np.sqrt((ell - 1) * ell * (ell + 1) * (ell + 2)) if method == "pure" else np.ones(101)
    expected = hp.almxfl(hp.map2alm(MASK * hp.alm2map(hp.almxfl(B, factor), NSIDE), LMAX), 1 / factor)
    actual = hpcfg.b_modes(qu_maps(E, B, NSIDE), MASK, lmax=LMAX, method=method)
    assert relative_error(actual[IN_BAND], expected[IN_BAND]) < 0.03


@pytest.mark.parametrize(("method", "suppression"), [("pure", 1e-4), ("template", 0.05)])
def test_leakage_is_far_below_that_of_plain_masking(method, suppression):
    qu = qu_maps(E, 0 * B, NSIDE)
    plain = hp.map2alm([0 * MASK, *(MASK * qu)], LMAX)[2]
    leaked = hpcfg.b_modes(qu, MASK, lmax=LMAX, method=method)
    assert np.sum(np.abs(leaked[IN_BAND]) ** 2) < suppression * np.sum(np.abs(plain[IN_BAND]) ** 2)


@pytest.mark.parametrize("method", ["pure", "template"])
def test_the_full_sky_needs_no_cleaning(method):
    actual = hpcfg.b_modes(qu_maps(E, B, NSIDE), np.ones(MASK.size), lmax=100, method=method)
    assert relative_error(actual, B) < 2e-3


@pytest.mark.parametrize("method", ["pure", "template"])
@pytest.mark.parametrize("junk", [np.nan, hp.UNSEEN, 1e9])
def test_pixels_outside_the_mask_do_not_matter(method, junk):
    qu = qu_maps(E, B, NSIDE)
    clean = hpcfg.b_modes(qu, MASK, lmax=LMAX, method=method)
    np.testing.assert_array_equal(
        hpcfg.b_modes(np.where(MASK > 0, qu, junk), MASK, lmax=LMAX, method=method), clean
    )


def test_a_sharp_mask_and_holes_in_the_data_are_refused():
    qu = qu_maps(E, B, NSIDE)
    with pytest.raises(InputError, match="apodize"):
        hpcfg.b_modes(qu, latitude_deg(NSIDE) > 0, lmax=LMAX)
    qu[0, MASK.argmax()] = hp.UNSEEN
    with pytest.raises(InputError, match="inside the mask"):
        hpcfg.b_modes(qu, MASK, lmax=LMAX)


@pytest.mark.parametrize(("hole_deg", "lmax"), [(None, 767), (0.5, 1535)])
def test_a_fine_mask_is_prepared_on_coarse_pixels_unless_it_has_fine_features(hole_deg, lmax):
    latitude = latitude_deg(512)
    mask = np.sin(np.pi / 2 * np.clip((15 - np.abs(latitude - 40)) / 8, 0, 1)) ** 2
    if hole_deg:
        mask *= np.clip(np.abs(latitude - 40) / hole_deg - 1, 0, 1)
    (alm,) = coarsest_band_limited(mask)
    assert hp.Alm.getlmax(alm.size) == lmax
    assert np.sum(hp.alm2cl(alm) * (2 * np.arange(lmax + 1) + 1)) == pytest.approx(
        4 * np.pi * np.mean(mask**2), rel=0.05 if hole_deg else 0.002
    )


def test_a_mask_that_rings_just_below_zero_is_the_same_mask():
    qu, ringing = qu_maps(E, B, NSIDE), np.where(MASK > 0, MASK, -1e-5)
    np.testing.assert_array_equal(*(hpcfg.b_modes(qu, mask, lmax=LMAX) for mask in (MASK, ringing)))
