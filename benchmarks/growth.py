"""The demos at ten times their size, on two ranks."""

import tempfile

from production import hpcfg, measure
from timing import Row, duration

TEN_TIMES = {
    "smica-demo": {"realizations": "realizations=960", "cells": f"cmb.r={[step / 1000 for step in range(20)]}"},
    "biposh-demo": {"realizations": "realizations=2000"},
}


def compared(work, run, usual):
    ours, theirs = (f"{duration(each.seconds)}, {each.memory}" for each in (run, usual))
    return Row(work, ours, theirs, f"{run.seconds / usual.seconds:.2f} times as long", "")


def rows():
    with tempfile.TemporaryDirectory() as folder:
        for preset, sizes in TEN_TIMES.items():
            hpcfg(folder, preset.partition("-")[0], preset, "--dry-run")
            usual = measure(folder, preset)
            for name, override in sizes.items():
                yield compared(
                    f"`{preset}` with ten times the {name}", measure(folder, preset, override), usual
                )
