"""The commands that must be instant, beside `import jax`."""

import subprocess
import sys
import tempfile
from pathlib import Path
from timeit import repeat

from timing import Row, duration

HPCFG = Path(sys.executable).with_name("hpcfg")


def wall_time(*command):
    return min(repeat(lambda: subprocess.run(command, check=True, capture_output=True), number=1, repeat=5))


def rows():
    baseline = wall_time(sys.executable, "-c", "import jax")
    with tempfile.TemporaryDirectory() as folder:
        small = [
            "--set=realizations=2",
            "--set=estimator={ell=[10, 40], taper=5, max_L=8}",
            "--set=mask.apodize_deg=20",
        ]
        subprocess.run(
            [HPCFG, "biposh", "biposh-demo", "--out", folder, *small], check=True, capture_output=True
        )
        for arguments in (["--help"], ["init"], ["status", folder]):
            seconds = wall_time(HPCFG, *arguments)
            yield Row(
                f"`hpcfg {arguments[0]}`",
                duration(seconds),
                duration(baseline),
                f"{seconds / baseline:.2f} of it",
                "",
            )
