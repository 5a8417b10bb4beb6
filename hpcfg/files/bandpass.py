"""Bandpasses as text tables."""

import re
from pathlib import Path

import numpy as np

from hpcfg.errors import InputError
from hpcfg.sky.bandpass import Bandpass

_NUMERIC = re.compile(r"\s*[-+.\d]")


def read_bandpass(path: Path) -> Bandpass:
    """Frequency in GHz and response in the first two columns, under any comments and headings."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").replace('"', "").splitlines()
        rows = [line.partition("#")[0] for line in lines if _NUMERIC.match(line)]
        if not rows:
            raise ValueError("no row of numbers")
        # Where something else splits the columns, a comma is a decimal comma, and is refused.
        commas = all("," in row and not re.search(r"[;\t]|\d +\d", row) for row in rows)
        table = [row.replace("," if commas else ";", " ") for row in rows]
        frequency, response = np.loadtxt(table, usecols=(0, 1), ndmin=2).T
        return Bandpass.tabulated(frequency, response)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is no bandpass ({error}); give columns of GHz and response") from None
