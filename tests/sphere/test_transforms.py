import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from support import flat_spectrum, gaussian_alm, latitude_deg, qu_maps, relative_error

from hpcfg.sphere.alm import binned_covariance, draw_alm, resize
from hpcfg.sphere.filters import gaussian_beam, pixel_window
from hpcfg.sphere.grid import Grid, HealpixGrid
from hpcfg.sphere.masks import apodize


@given(st.integers(0, 30), st.integers(0, 30))
def test_resize_agrees_with_healpy(before, after):
    alm = gaussian_alm(0, np.ones(before + 1))
    np.testing.assert_array_equal(resize(alm, after), hp.resize_alm(alm, before, before, after, after))


def test_drawn_fields_have_their_spectrum_and_are_real():
    spectrum = 1 / np.arange(1, 8.0)
    alm = draw_alm(np.random.default_rng(0), np.tile(spectrum, (4000, 1)))
    np.testing.assert_allclose(np.mean([hp.alm2cl(each) for each in alm], axis=0), spectrum, rtol=0.06)
    assert not alm[:, :7].imag.any()


def test_band_powers_are_mode_weighted_means_of_healpy_spectra():
    a, b = (gaussian_alm(seed, np.ones(21)) for seed in (1, 2))
    covariance = binned_covariance(np.array([a, b]), [2, 9, 21])
    expected = np.average(hp.alm2cl(a, b)[9:], weights=2 * np.arange(9, 21) + 1)
    assert covariance[1, 0, 1] == pytest.approx(expected)
    assert covariance[0, 1, 1] == pytest.approx(np.average(hp.alm2cl(b)[2:9], weights=2 * np.arange(2, 9) + 1))


@given(st.floats(-90, 60), st.floats(10, 30))
def test_synthesis_on_some_rings_is_that_part_of_healpys_map(south, height):
    e, b = (gaussian_alm(seed, flat_spectrum(30)) for seed in (1, 2))
    grid = HealpixGrid.covering((latitude_deg(16) > south) & (latitude_deg(16) < south + height))
    assert grid.kept.mean() < 0.3
    np.testing.assert_allclose(
        grid.synthesize(np.array([e, b]), spin=2), grid.crop(qu_maps(e, b, 16)), atol=1e-10
    )


def test_polar_weights_make_one_analysis_far_better_than_healpys():
    alm = gaussian_alm(0, np.ones(65))
    sky = hp.alm2map(alm, 64)
    ours = relative_error(HealpixGrid.full(64).analyze(sky[None], 64)[0], alm)
    assert ours < 1e-4 and ours < relative_error(hp.map2alm(sky, 64, iter=0), alm) / 5


@given(st.integers(1, 40))
def test_gauss_legendre_quadrature_is_exact(lmax):
    alm, grid = gaussian_alm(lmax, np.ones(lmax + 1))[None], Grid.gauss_legendre(2 * lmax)
    np.testing.assert_allclose(grid.analyze(grid.synthesize(alm), lmax), alm, atol=1e-11)


def test_beam_agrees_with_healpy():
    expected = hp.gauss_beam(np.radians(73 / 60), 300, pol=True)[2:, 2]
    np.testing.assert_allclose(gaussian_beam(73, 300)[2:], expected, rtol=1e-12)


@pytest.mark.parametrize("nside", [128, 512])
def test_pixel_window_agrees_with_the_healpix_tables(shared_data, nside):
    table = fits.getdata(shared_data / "pixwin" / f"pixel_window_n{nside:04}.fits")["POLARIZATION"]
    np.testing.assert_allclose(pixel_window(nside, 3 * nside)[2:], table[2 : 3 * nside + 1], rtol=1e-3)


def test_taper_of_a_cap_is_sine_squared_in_latitude():
    latitude = latitude_deg(64)
    depth = (latitude - latitude[latitude <= 30].max()) / 15
    np.testing.assert_allclose(
        apodize(latitude > 30, 15), np.sin(np.pi / 2 * np.clip(depth, 0, 1)) ** 2, atol=0.01
    )
