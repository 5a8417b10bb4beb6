import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from hpcfg.errors import InputError
from hpcfg.files import journal
from hpcfg.files.cache import cached
from hpcfg.files.folder import Identity, check_folder, claim_folder
from hpcfg.files.ledger import Ledger
from hpcfg.files.runfile import load_run
from hpcfg.files.schema import BiposhRun, SmicaRun


@given(st.floats(0, 0.999), st.booleans())
def test_damage_to_a_journal_loses_only_the_entries_from_there_on(tmp_path_factory, position, truncate):
    path = tmp_path_factory.mktemp("journal") / "0.journal"
    entries = [journal.append(path, ("fit", index), {"a/b": np.full(20, index)}) for index in range(4)]
    content = bytearray(path.read_bytes())
    damaged = int(position * len(content))
    content[damaged] ^= 0xFF
    path.write_bytes(content[:damaged] if truncate else content)
    survivors = dict(journal.scan(path))
    assert list(survivors) == [
        ("fit", i) for i, entry in enumerate(entries) if entry.offset + entry.length <= damaged
    ]
    for (_, index), entry in survivors.items():
        np.testing.assert_array_equal(entry.read()["a/b"], np.full(20, index))


def test_tasks_beyond_a_gap_keep_the_journal(tmp_path):
    (tmp_path / "journal").mkdir()
    for index in (0, 1, 3):
        journal.append(tmp_path / "journal" / "0.journal", ("fit", index), {"r_map": index})
    ledger = Ledger.open(tmp_path)
    ledger.clear_journal()
    assert ledger.rows() == {"fit": 2} and Ledger.open(tmp_path).read("fit", 3)["r_map"] == 3


def test_the_cache_computes_once_for_each_key():
    assert cached("test", 1, lambda: np.array([1.0])) == 1
    assert cached("test", 1, lambda: np.array([2.0])) == 1
    assert cached("test", 2, lambda: np.array([2.0])) == 2


def test_a_folder_accepts_only_its_own_run(tmp_path):
    out, mask = tmp_path / "out", tmp_path / "mask.fits"
    (tmp_path / "run.toml").write_text((ROOT / "examples" / "planck_like.toml").read_text())
    for name in ("split1.fits", "split2.fits", "plkvar_353.fits", "GAL_PlanckMasks_64.npz", mask.name):
        (tmp_path / name).write_text("contents")

    def check(*overrides, schema=BiposhRun, name=str(tmp_path / "run.toml"), folder=out):
        run = load_run(schema, name, overrides)
        check_folder(folder, run, Identity.of(run))
        return run

    claim_folder(out, own := check(), Identity.of(own))
    latecomer = check("seed=9", folder=tmp_path / "empty")
    with pytest.raises(InputError, match="seed was 1"):
        claim_folder(out, latecomer, Identity.of(latecomer))
    check("realizations=7", "threads=1", "estimator.smoothing_deg=5", f"mask.file={mask}")
    with pytest.raises(InputError, match=r"estimator\.taper was 50 and is now 40"):
        check("estimator.taper=40")
    mask.write_text("other contents")
    with pytest.raises(InputError, match="contents of mask have changed"):
        check(f"mask.file={mask}")
    with pytest.raises(InputError, match="different campaign"):
        check(schema=SmicaRun, name="smica-demo")
    with pytest.raises(InputError, match=r"holds run\.toml"):
        check(folder=tmp_path)
