import shutil
import sys

import numpy as np
import pytest
from support import ROOT, TINY, launch, write_fits

from hpcfg.parallel.devices import usable_gpus
from hpcfg.presets import preset_text

OWN_SPLITS = (
    TINY["biposh"]
    .replace('sky.name = "low"', "")
    .replace("data = {", 'data = {splits = ["a.fits", "b.fits"], ')
)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["own.toml", "--set", "data.splits.1=absent.fits"], ["absent.fits", "data.splits.1"]),
        (["own.toml", "--set", "estimator.maxL=3"], ["estimator.maxL", "max_L"]),
        (["own.toml"], ["a.fits", "maps.units"]),
        (["taken/run.toml", "--out", "taken", "--set", "seed=4"], ["seed was 3", "--out"]),
        pytest.param(
            ["own.toml", "--set", "device=gpu"],
            ["no GPU", 'device = "auto"'],
            marks=pytest.mark.skipif(bool(usable_gpus()), reason="this machine has a GPU"),
        ),
    ],
)
def test_bad_input_gives_one_line_fails_every_rank_and_touches_nothing(finished, tmp_path, arguments, words):
    shutil.copytree(finished("biposh"), tmp_path / "taken")
    (tmp_path / "own.toml").write_text(OWN_SPLITS)
    for name in ("a.fits", "b.fits"):
        write_fits(tmp_path / name, np.ones((2, 12 * 32**2)), units=None, coord="G")
    before = contents(tmp_path)
    each_status = ["sh", "-c", 'hpcfg biposh "$@"; echo $?', "sh"]
    result = launch(*each_status, *arguments, ranks=2, cwd=tmp_path, check=False)
    assert result.stdout.split() == ["2", "2"]
    (line,) = result.stderr.splitlines()
    assert all(word in line for word in words), line
    assert contents(tmp_path) == before


def test_init_lists_and_prints_presets():
    assert [line.split()[0] for line in launch("hpcfg", "init").stdout.splitlines()] == sorted(
        path.stem for path in (ROOT / "hpcfg" / "presets").glob("*.toml")
    )
    assert launch("hpcfg", "init", "smica-demo").stdout == preset_text("smica-demo")


@pytest.mark.parametrize(
    ("imports", "absent"),
    [
        ("hpcfg_drivers.cli, hpcfg.campaign.status", {"numpy", "jax", "mpi4py", "pydantic"}),
        ("hpcfg.smica, hpcfg.biposh; hpcfg.read_map, hpcfg.b_modes", {"mpi4py"}),
        ("hpcfg_drivers.biposh", {"jax"}),
        ("hpcfg_drivers.smica", {"blackjax"}),  # importing it would start JAX before the GPU is chosen
    ],
)
def test_heavy_libraries_load_only_where_needed(imports, absent):
    loaded = launch(sys.executable, "-c", f"import sys, {imports}; print(*sys.modules)").stdout.split()
    assert not absent & set(loaded)
