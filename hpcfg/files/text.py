"""Text files, as people save them."""

import re
from pathlib import Path

import numpy as np
import webencodings

from hpcfg.arrays import FloatArray

# A row starts with a number, or with what stands for a missing one, which must not pass for a heading.
_ROW = re.compile(
    r"\s*[,;]?\s*[-+]?(\.?\d|(nan|inf|infinity|n/a)\b)|#(N/A|DIV/0!|VALUE!|REF!|NUM!)", re.IGNORECASE
)


def read_text(path: Path) -> str:
    """UTF-8, or what a byte-order mark says. Other bytes, as in the comments of an old editor, are replaced."""
    return webencodings.decode(path.read_bytes(), "utf-8")[0]


def read_columns(path: Path) -> FloatArray:
    """Up to two columns [column, row], under any comments and headings. Raises OSError or ValueError."""
    lines = read_text(path).replace('"', "").splitlines()
    rows = [re.sub(r"(?<!^)#.*", "", line) for line in lines if _ROW.match(line)]
    if not rows:
        raise ValueError("no row of numbers")
    # Where something else splits the columns, a comma is a decimal comma, and is refused.
    commas = all("," in row and not re.search(r"[;\t]|\d +\d", row) for row in rows)
    table = [row.replace("," if commas else ";", " ") for row in rows]
    count = min(2, max(len(row.split()) for row in table))
    columns = np.loadtxt(table, comments=None, usecols=range(count), ndmin=2).T
    if not np.isfinite(columns).all():
        raise ValueError("a value is not finite")
    return columns
