"""Both demos, from packages that are installed outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from support import BIN, ROOT, assert_outputs_complete, launch, summary_of

pytestmark = pytest.mark.slow


def install(route, folder):
    """Into a new environment, which borrows only the dependencies from this one. Returns its bin folder."""
    source, prefix = folder / "source", folder / "env"
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in listed.splitlines():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    venv.create(prefix, symlinks=True)
    site = next(prefix.glob("lib/python*/site-packages"))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    for library in BIN.parent.glob("lib/*mpi*"):
        (prefix / "lib" / library.name).symlink_to(library)
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if route == "wheel":
        launch(sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", folder, source)
        requirement = next(folder.glob("*.whl"))
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
            launch("git", *command, cwd=source)
        requirement = f"git+{source.as_uri()}"
    launch(
        prefix / "bin" / "python",
        "-m",
        "pip",
        "install",
        *offline,
        "--ignore-installed",
        requirement,
        cwd=folder,
    )
    shutil.rmtree(source)
    where = launch(prefix / "bin" / "python", "-c", "import hpcfg; print(hpcfg.__file__)", cwd=folder)
    assert where.stdout.startswith(str(site))
    return prefix / "bin"


@pytest.fixture(scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.long)])
def demos(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    bin_folder = install(request.param, folder)
    for campaign in ("smica", "biposh"):
        launch("hpcfg", campaign, f"{campaign}-demo", ranks=2, cwd=folder, bin_folder=bin_folder)
    return folder / "runs"


def test_smica_demo_is_unbiased_with_errors_that_hold(demos):
    assert_outputs_complete(demos / "smica-demo")
    summary = summary_of(demos / "smica-demo")
    assert summary["realizations"] == 96 and [cell["r_true"] for cell in summary["cells"]] == [0, 0.003]
    for cell in summary["cells"]:
        estimate = cell["r_mean"] if cell["r_true"] else cell["r_map_mean"]
        assert abs(estimate - cell["r_true"]) < 3 * cell["r_mean_error"]
        assert cell["r_scatter"] == pytest.approx(cell["sigma_mean"], rel=0.2)
        assert cell["unconverged"] == 0


def test_biposh_demo_finds_its_foreground_within_the_errors(demos):
    assert_outputs_complete(demos / "biposh-demo")
    for headlines in summary_of(demos / "biposh-demo")["estimators"].values():
        assert headlines["error_over_sigma"] == pytest.approx(1, abs=0.1)
        assert headlines["snr_max"] > 10
