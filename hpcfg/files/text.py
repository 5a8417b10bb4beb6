"""Text files, as people save them."""

import re
from pathlib import Path

import numpy as np
import webencodings

from hpcfg.arrays import FloatArray

_NUMERIC = re.compile(r"\s*[-+.\d]")


def read_text(path: Path) -> str:
    """UTF-8, or what a byte-order mark says. Other bytes, as in the comments of an old editor, are replaced."""
    return webencodings.decode(path.read_bytes(), "utf-8")[0]


def read_columns(path: Path) -> FloatArray:
    """Up to two columns [column, row], under any comments and headings. Raises OSError or ValueError."""
    lines = read_text(path).replace('"', "").splitlines()
    rows = [line.partition("#")[0] for line in lines if _NUMERIC.match(line) and re.search(r"\d", line)]
    if not rows:
        raise ValueError("no row of numbers")
    # Where something else splits the columns, a comma is a decimal comma, and is refused.
    commas = all("," in row and not re.search(r"[;\t]|\d +\d", row) for row in rows)
    table = [row.replace("," if commas else ";", " ") for row in rows]
    return np.loadtxt(table, usecols=range(min(2, len(table[0].split()))), ndmin=2).T
