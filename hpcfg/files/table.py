"""HEALPix files as named columns of pixels, whatever their layout on disk."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import healpy as hp
import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from hpcfg.arrays import Array, FloatArray
from hpcfg.errors import InputError

BLANK_ABOVE = 1e19  # UNSEEN is -1.6375e30, and NumPy's masked arrays fill with 1e20
MAX_NSIDE = 8192


def squashed(text: object) -> str:
    """Letters and digits only, in upper case: how names are compared."""
    return re.sub(r"[^A-Z0-9]", "", str(text).upper())


@dataclass(frozen=True)
class Table:
    """An open file. Columns are read when asked for, since Planck's files hold ten of 200 MB."""

    path: Path
    units: dict[str, str]  # by column, in the file's order
    header: dict[str, Any]
    nested: bool
    load: Callable[[str], Array]
    pixels: Array | None = None  # where the file holds only part of the sky

    @property
    def columns(self) -> list[str]:
        return list(self.units)

    @property
    def nside(self) -> int:
        whole = self.pixels is None
        size = self.load(self.columns[0]).size if whole else 12 * int(self.header.get("NSIDE", 0)) ** 2
        nside = round(np.sqrt(size / 12))
        if size != 12 * nside**2 or not hp.isnsideok(nside, nest=True) or nside > MAX_NSIDE:
            raise InputError(
                f"{self.path} has {size} pixels, which is not 12 Nside^2 for a power of two up to "
                f"{MAX_NSIDE}; give a HEALPix map"
            )
        return nside

    def read(self, column: str) -> FloatArray:
        """A full map in RING order, with NaN where there are no data."""
        values = np.full(12 * self.nside**2, np.nan)
        values[slice(None) if self.pixels is None else self.pixels] = self.load(column).ravel()
        values[~(np.abs(values) < BLANK_ABOVE) | (values == self.header.get("BAD_DATA", np.nan))] = np.nan
        return hp.reorder(values, n2r=True) if self.nested else values

    def read_all(self, columns: Sequence[str]) -> FloatArray:
        """[column, pixel], with no second copy of them all."""
        values = np.empty((len(columns), 12 * self.nside**2))
        for row, column in zip(values, columns, strict=True):
            row[:] = self.read(column)
        return values


@contextmanager
def open_table(path: Path, ordering: str | None = None) -> Iterator[Table]:
    """A FITS table, or NumPy's .npz. `ordering` serves a file that does not state its own."""
    if not path.is_file():
        raise InputError(f"{path} does not exist; correct the path")
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path) as arrays:
                yield Table(path, dict.fromkeys(arrays, ""), {}, ordering == "nested", arrays.__getitem__)
        else:
            with warnings.catch_warnings(action="ignore", category=AstropyWarning), fits.open(path) as hdus:
                yield _fits_table(path, hdus, ordering)
    except InputError:
        raise
    except (OSError, EOFError, IndexError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error).partition(". ")[0]
        raise InputError(f"{path} is truncated or not a HEALPix file ({cause}); copy it again") from error


def _fits_table(path: Path, hdus: fits.HDUList, ordering: str | None) -> Table:
    table = next((hdu for hdu in hdus if isinstance(hdu, fits.BinTableHDU)), None)
    if table is None:
        raise InputError(f"{path} is a FITS image or is truncated: it holds no table; give a HEALPix map")
    header = {**hdus[0].header, **table.header}
    stated = {"RING": "ring", "NEST": "nested"}.get(squashed(header.get("ORDERING"))[:4])
    if stated and ordering and stated != ordering:
        raise InputError(f"{path} has ORDERING = {stated}, but was given as {ordering}; correct one of them")
    units = {column.name: column.unit or str(header.get("BUNIT", "")) for column in table.columns}
    index = next((name for name in units if squashed(name) == "PIXEL"), None)
    pixels = None if index is None else table.data[index].ravel()
    units.pop(index, None)
    found = Table(path, units, header, (stated or ordering) == "nested", table.data.field, pixels)
    if found.nside and not (stated or ordering):  # a table that is no map at all is told so first
        raise InputError(f'{path} does not state its ORDERING; give it as {{file = ..., ordering = "ring"}}')
    return found
