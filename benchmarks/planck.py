"""biposh-planck in full on two ranks, on files of Nside 2048 in Planck's layout. They take 4.4 GB of disk.

Run it from the repository's root, with a folder to work in: `python benchmarks/planck.py FOLDER`.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

BIN = Path(sys.executable).parent


def measure(label, command, folder):
    """The peak is that of the largest process."""
    start = time.monotonic()
    environment = {**os.environ, "HPCFG_CACHE": str(folder / "cache")}
    job = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    assert status == 0
    seconds, cpu = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    print(f"| {label} | {seconds:.0f} s | {cpu:.0f} s | {usage.ru_maxrss * 1024 / 1e9:.2f} GB |", flush=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(exist_ok=True)
    if not any(folder.glob("HFI_*")):
        subprocess.run([sys.executable, "tests/planck_files.py", folder, "2048"], check=True)
    print("| Step | Wall time | CPU time | Peak memory of a rank |\n| --- | --- | --- | --- |")
    measure("`hpcfg prepare`", [BIN / "hpcfg", "prepare", "biposh-planck"], folder)
    measure("1000 simulations", [BIN / "mpiexec", "-n", "2", BIN / "hpcfg", "biposh", "biposh-planck"], folder)
