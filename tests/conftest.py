import os
from pathlib import Path

import healpy as hp
import pytest
from hypothesis import settings
from support import ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Side by side, the tests of a folder stay in one process, where they share runs and compiled code."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HPCFG_CACHE", str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"))
        patch.delenv("HPCFG_TRACEBACK", raising=False)
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def published_spectra(shared_data):
    """Planck 2018 as LiteBIRD tabulates it: lensed scalars and r = 1 tensors, each (TT, EE, BB, TE)."""
    names = ("Cls_Planck2018_for_PTEP_2020_r0.fits", "Cls_Planck2018_for_PTEP_2020_tensor_r1.fits")
    return [hp.read_cl(shared_data / "cls" / name) for name in names]


@pytest.fixture(scope="session")
def reference_env():
    """The bin folder of the environment that .ci/reference-env builds."""
    if "HPCFG_REFERENCE_ENV" not in os.environ:
        pytest.skip("HPCFG_REFERENCE_ENV does not name an environment with parallel h5py and pymaster")
    return Path(os.environ["HPCFG_REFERENCE_ENV"], "bin")
