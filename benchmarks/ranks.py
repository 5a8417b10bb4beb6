"""A production preset, shortened: on one rank and on two, with a core each, and at a tenth of the size.

Usage: `python benchmarks/ranks.py PRESET REALIZATIONS`, in a folder with the preset's inputs. Fill the caches
first, with the preset's --dry-run.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hpcfg.files.runfile import campaign_of
from hpcfg.files.timings import read_launches

BIN = Path(sys.executable).parent


def measure(preset, realizations, ranks):
    """Prints a row of the table, and returns the seconds from launch to exit."""
    launcher = [BIN / "mpiexec", "-n", str(ranks), "-bind-to", "core"]
    command = [
        BIN / "hpcfg",
        campaign_of(preset),
        preset,
        f"--set=realizations={realizations}",
        "--set=threads=1",
    ]
    with tempfile.TemporaryDirectory(dir=".") as folder:
        start = time.monotonic()
        subprocess.run([*launcher, *command, "--out", folder], stdout=subprocess.DEVNULL, check=True)
        seconds, (launch,) = time.monotonic() - start, read_launches(Path(folder))
    phases = ", ".join(f"{name} {phase.seconds:.1f}" for name, phase in launch.phases.items())
    memory = max(launch.peak_memory_gb)
    print(f"| {realizations} | {ranks} | {seconds:.0f} s | {memory:.2f} GB | {phases} |", flush=True)
    return seconds


if __name__ == "__main__":
    preset, realizations = sys.argv[1], int(sys.argv[2])
    print("| Realizations | Ranks | Time | Peak memory of a rank | Seconds by phase |\n|---|---|---|---|---|")
    one, two = (measure(preset, realizations, ranks) for ranks in (1, 2))
    tenth = measure(preset, realizations // 10, 1)
    print(f"Two ranks: {one / two:.2f}x as fast. Ten times the size: {one / tenth:.1f}x as long.")
