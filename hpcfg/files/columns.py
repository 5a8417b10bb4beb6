"""Text tables of numbers, as people save them."""

import re
from pathlib import Path

import numpy as np

from hpcfg.arrays import FloatArray

_NUMERIC = re.compile(r"\s*[-+.\d]")


def read_columns(path: Path, *, most: int = 2) -> FloatArray:
    """The first columns [column, row], under any comments and headings. Raises OSError or ValueError."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").replace('"', "").splitlines()
    rows = [line.partition("#")[0] for line in lines if _NUMERIC.match(line) and re.search(r"\d", line)]
    if not rows:
        raise ValueError("no row of numbers")
    # Where something else splits the columns, a comma is a decimal comma, and is refused.
    commas = all("," in row and not re.search(r"[;\t]|\d +\d", row) for row in rows)
    table = [row.replace("," if commas else ";", " ") for row in rows]
    return np.loadtxt(table, usecols=range(min(most, len(table[0].split()))), ndmin=2).T
