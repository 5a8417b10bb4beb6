"""Pure B modes as the BipoSH paper uses them: GAL040, a 6 degree taper, Nside 512, ell from 40 to 370."""

import healpy as hp
import numpy as np
import pytest
from support import gaussian_alm, launch, qu_maps

import hpcfg

pytestmark = pytest.mark.slow

NSIDE, EDGES = 512, np.arange(40, 371, 30)
PYMASTER = """
import healpy as hp, numpy as np, pymaster
field = pymaster.NmtField(np.load("mask.npy"), np.load("qu.npy"), purify_b=True)
np.save("cl.npy", hp.alm2cl(field.get_alms()[1]))
"""


@pytest.fixture(scope="module")
def mask(shared_data):
    coarse = np.load(shared_data / "planck_like" / "GAL_PlanckMasks_64.npz")["GAL040"]
    return hpcfg.apodize(hp.ud_grade(coarse.astype(float), NSIDE), 6)


def band_variances(cl):
    return np.add.reduceat(((2 * np.arange(371) + 1) * cl[:371]), EDGES[:-1])


def test_e_modes_leak_less_than_r_of_one_in_a_million(mask, published_spectra):
    scalar, tensor = published_spectra
    e = gaussian_alm(0, scalar[1, : 3 * NSIDE])
    leaked = band_variances(hp.alm2cl(hpcfg.b_modes(qu_maps(e, 0 * e, NSIDE), mask, lmax=400))) / np.mean(
        mask**2
    )
    r_leaked = leaked.sum() / band_variances(tensor[2]).sum()
    print(f"r = {r_leaked:.2g}; by band", leaked / band_variances(tensor[2]))
    assert r_leaked < 1e-6


def test_band_powers_agree_with_pymaster(mask, published_spectra, reference_env, tmp_path):
    scalar, tensor = published_spectra
    e, b = (gaussian_alm(mode, (scalar + 0.05 * tensor)[mode, : 3 * NSIDE]) for mode in (1, 2))
    qu = qu_maps(e, b, NSIDE)
    np.save(tmp_path / "mask.npy", mask)
    np.save(tmp_path / "qu.npy", qu)
    launch("python", "-c", PYMASTER, cwd=tmp_path, bin_folder=reference_env)
    ratio = band_variances(hp.alm2cl(hpcfg.b_modes(qu, mask, lmax=400))) / band_variances(
        np.load(tmp_path / "cl.npy")
    )
    print(ratio)
    np.testing.assert_allclose(ratio, 1, atol=0.02)


def test_pymaster_leaks_more_at_the_settings_that_the_benchmark_times(
    mask, published_spectra, reference_env, tmp_path
):
    scalar, tensor = published_spectra
    e = gaussian_alm(0, scalar[1, : 3 * NSIDE])
    np.save(tmp_path / "mask.npy", mask)
    np.save(tmp_path / "qu.npy", qu_maps(e, 0 * e, NSIDE))
    fastest = PYMASTER.replace("True", "True, n_iter=0, n_iter_mask=0, lmax=400, lmax_mask=400")
    launch("python", "-c", fastest, cwd=tmp_path, bin_folder=reference_env)
    r_leaked = (
        band_variances(np.load(tmp_path / "cl.npy")).sum() / np.mean(mask**2) / band_variances(tensor[2]).sum()
    )
    print(f"r = {r_leaked:.2g}")
    assert r_leaked > 1e-5
