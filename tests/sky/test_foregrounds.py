from urllib.error import URLError

import healpy as hp
import numpy as np
import pytest
from support import (
    dust_law,
    flat_spectrum,
    gaussian_alm,
    latitude_deg,
    qu_maps,
    relative_error,
    rj_to_cmb,
    write_fits,
)

import hpcfg
from hpcfg.campaign import skies
from hpcfg.campaign.geometry import Geometry
from hpcfg.errors import InputError
from hpcfg.files.bandpass import read_bandpass
from hpcfg.sky.bandpass import Bandpass
from hpcfg.sky.foregrounds import BUILT_IN, built_in_models, emission
from hpcfg.sky.streams import Streams
from hpcfg.sphere.masks import directions

GALACTIC = Geometry(32, "galactic", 60, pixel_windows=True)


def sky_at(name, frequencies, nside=128, seed=0):
    models = list(built_in_models(BUILT_IN[name], nside, Streams(seed)))
    return [sum(emission(model, Bandpass.at(frequency)) for model in models) for frequency in frequencies]


def test_low_sky_follows_the_emission_laws():
    frequencies = np.array([23.0, 40, 150, 353])
    laws = np.transpose([dust_law(frequencies, 1.48, 19.6), frequencies**-3.1 * rj_to_cmb(frequencies)])
    maps = np.reshape(sky_at("low", frequencies, 16), (4, -1))
    assert relative_error(laws[1:3] @ np.linalg.solve(laws[[0, 3]], maps[[0, 3]]), maps[1:3]) < 1e-4


@pytest.mark.parametrize("name", ["low", "high"])
def test_skies_have_pysms_power_in_the_bicep_patch_and_more_in_the_plane(shared_data, name):
    mask = hpcfg.apodize(hp.ang2vec(316.1, -58.3, lonlat=True) @ directions(128) > np.cos(np.radians(17)), 6)
    ell, latitude = np.arange(161), np.abs(latitude_deg(128))
    by_frequency = zip(*(sky_at(name, [353, 23], seed=seed) for seed in range(3)), strict=True)
    for maps, model in zip(by_frequency, ["d9_353", "s5_023"], strict=True):
        cl = np.mean([hp.alm2cl(hpcfg.b_modes(qu, mask, lmax=160)) for qu in maps], axis=0) / np.mean(mask**2)
        published = np.loadtxt(shared_data / "pysm_bk" / f"BK_pysm_{model}_delta_reobs_final.txt")[2:5, 1]
        assert (cl * ell * (ell + 1) / (2 * np.pi))[55:155].mean() == pytest.approx(published.mean(), rel=0.25)
        assert maps[0][:, latitude < 10].var() > 5 * maps[0][:, latitude > 50].var()


@pytest.mark.parametrize(("name", "published"), [("medium", 0.9979), ("high", 0.9930)])
def test_dust_decorrelates_as_pysms_does(name, published):
    mask = hpcfg.apodize(np.abs(latitude_deg(128)) > 30, 6)
    a, b = (hpcfg.b_modes(qu, mask, lmax=100) for qu in sky_at(name, [217, 353]))
    cross, first, second = (hp.alm2cl(*pair)[50:].sum() for pair in [(a, b), (a, a), (b, b)])
    assert 1 - cross / np.sqrt(first * second) == pytest.approx(1 - published, rel=0.4)


@pytest.mark.parametrize("name", ["BK15_150", "P353", "W023"])
def test_a_few_frequencies_stand_for_a_measured_bandpass(shared_data, name):
    path = shared_data / "bk15" / f"bandpass_{name}.txt"
    nu, response = np.loadtxt(path).T
    to_radiance = response * nu**2 / rj_to_cmb(nu)
    nodes, weights = read_bandpass(path).quadrature()
    for law in (lambda f: dust_law(f, 1.6, 19.6), lambda f: f**-3.1 * rj_to_cmb(f)):
        expected = np.trapezoid(to_radiance * law(nu), nu) / np.trapezoid(to_radiance, nu)
        assert weights @ law(nodes) == pytest.approx(expected, rel=2e-3)


def test_a_pysm_sky_that_cannot_be_had_is_an_error_and_not_another_sky(tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise URLError("no network")

    monkeypatch.setattr(skies, "urlopen", unreachable)
    monkeypatch.setenv("PYSM_LOCAL_DATA", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(InputError, match=r"d10.*PYSM_LOCAL_DATA"):
        skies.named_sky("d10+s5", 0, [Bandpass.at(150)], GALACTIC)
    with pytest.raises(InputError, match=r"meduim is no sky.*medium"):
        skies.named_sky("meduim", 0, [Bandpass.at(150)], GALACTIC)


@pytest.mark.slow
def test_the_papers_pysm_presets_run_from_stand_in_templates(tmp_path, monkeypatch):
    monkeypatch.setattr(skies, "urlopen", None)
    monkeypatch.setenv("PYSM_LOCAL_DATA", str(tmp_path))
    alm = np.array([gaussian_alm(seed, flat_spectrum(20)) for seed in (0, 1)])
    iqu, ones = np.array([np.full(12 * 128**2, 10.0), *qu_maps(*alm, 128)]), np.ones(12 * 128**2)
    stand_ins = {
        "dust_gnilc/gnilc_dust_template_nside2048_2023.02.10.fits": (iqu, "uK_RJ"),
        "dust_gnilc/gnilc_dust_beta_nside2048_2023.06.06.fits": (1.6 * ones, ""),
        "dust_gnilc/gnilc_dust_Td_nside2048_2023.06.06.fits": (20 * ones, "K"),
        "synch/synch_template_nside2048_2023.02.25.fits": (iqu, "uK_RJ"),
        "synch/synch_beta_nside2048_2023.02.16.fits": (-3 * ones, ""),
        "synch/synch_curvature_nside2048_2023.02.17.fits": (-0.05 * ones, ""),
        "pysm_2/ame_t_new.fits": (0 * ones, "uK_RJ"),
        "pysm_2/ame2_t_new.fits": (0 * ones, "uK_RJ"),
        "pysm_2/ame_nu_peak_0.fits": (20 * ones, "GHz"),
        "pysm_2/dust_q_new.fits": (ones, "uK_RJ"),
        "pysm_2/dust_u_new.fits": (ones, "uK_RJ"),
    }
    for layer in range(1, 7):
        for name, value in {
            "ampl": (iqu * 1e-3, "MJy/sr"),
            "specind": (1.5 * ones, ""),
            "temp": (18 * ones, "K"),
        }.items():
            stand_ins[f"mkd_dust/2048/thermaldust_{name}{layer}.fits"] = value
    for name, (values, units) in stand_ins.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_fits(tmp_path / name, values, None, units, dtype=np.float32)
    np.savetxt(tmp_path / "pysm_2/emissivity.txt", [[1, 1], [1000, 1]])

    def dust(beta, temperature):
        return dust_law(95, beta, temperature) / dust_law(353, beta, temperature) * rj_to_cmb(353)

    rj_per_kilojansky = 0.2612  # uK per kJy/sr at 353 GHz
    scalings = {
        "d9+s4": dust(1.48, 19.6) + (95 / 23) ** -3.1 * rj_to_cmb(95),
        "d10+s5": dust(1.6, 20) + (95 / 23) ** -3 * rj_to_cmb(95),
        "d12+s7+a2": 6 * 0.911 * rj_per_kilojansky * dust(1.5, 18)
        + (95 / 23) ** (-3 - 0.05 * np.log(95 / 23)) * rj_to_cmb(95),
    }
    for name, scaling in scalings.items():
        (made,) = skies.named_sky(name, 0, [Bandpass.at(95)], GALACTIC)
        assert (
            relative_error(made, scaling * np.array([hp.resize_alm(each, 20, 20, 95, 95) for each in alm]))
            < 0.003
        )
    monkeypatch.setattr(skies, "preset_model", None)
    np.testing.assert_array_equal(next(skies.named_sky(name, 0, [Bandpass.at(95)], GALACTIC)), made)
