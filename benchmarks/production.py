"""Whole runs through the command line, from launch to exit, with a core for each rank and warm caches."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from timing import Row, duration

from hpcfg.files.timings import Launch, read_launches

BIN, ROOT = Path(sys.executable).parent, Path(__file__).resolve().parent.parent


class Timed(NamedTuple):
    seconds: float
    launch: Launch

    @property
    def in_tasks(self):
        return sum(phase.seconds for phase in self.launch.phases.values() if phase.tasks)

    @property
    def memory(self):
        return f"{max(self.launch.peak_memory_gb):.2f} GB"


def hpcfg(folder, *arguments, ranks=1):
    """The table's own process is pinned to one core, which its children must not inherit."""
    launcher = [
        "taskset",
        "-c",
        f"0-{os.cpu_count() - 1}",
        BIN / "mpiexec",
        "-n",
        str(ranks),
        "-bind-to",
        "core",
    ]
    subprocess.run([*launcher, BIN / "hpcfg", *arguments], cwd=folder, stdout=subprocess.DEVNULL, check=True)


def measure(folder, preset, *overrides, ranks=2):
    out, start = tempfile.mkdtemp(prefix=f"{preset}-", dir=folder), time.monotonic()
    settings = [f"--set={each}" for each in ("threads=1", *overrides)]
    hpcfg(folder, preset.partition("-")[0], preset, "--out", out, *settings, ranks=ranks)
    return Timed(time.monotonic() - start, *read_launches(Path(out)))


def rows():
    """Planck's files are at Nside 512 here. Once they are in the cache, their size does not matter."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, ROOT / "tests/planck_files.py", folder, "512"], check=True)
        for preset in ("smica-cmbs4", "biposh-planck"):
            hpcfg(folder, preset.partition("-")[0], preset, "--dry-run")
            run = measure(folder, preset)
            rest, report = run.seconds - run.in_tasks, run.launch.phases["report"].seconds
            yield Row(
                f"Start-up and reduction of `{preset}` on two ranks",
                duration(rest - report),
                f"{duration(run.seconds)} in all",
                f"{(rest - report) / run.seconds:.1%}; with the report {rest / run.seconds:.1%}",
                "",
            )
