"""The peak memory of one rank that does a whole campaign, through the command line, from an empty cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SETTINGS = {
    "smica": ["calibration_realizations=10", "sky.name=high", "fit.model=hybrid"],
    "biposh": ["estimator.ell=[40, 370]"],
}


def row(campaign, realizations):
    overrides = [f"--set={each}" for each in ("nside=512", f"realizations={realizations}", *SETTINGS[campaign])]
    command = [Path(sys.executable).with_name("hpcfg"), campaign, f"{campaign}-demo", *overrides]
    with tempfile.TemporaryDirectory() as folder:
        job = subprocess.Popen(
            command, cwd=folder, env={**os.environ, "HPCFG_CACHE": folder}, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(job.pid, 0)
    assert status == 0
    return (f"{campaign}-demo", realizations, f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB")


def rows():
    return (row(campaign, realizations) for campaign in SETTINGS for realizations in (4, 40))
