"""Beams and transfer functions as tables in multipole."""

from collections.abc import Sequence
from pathlib import Path

import healpy as hp
import numpy as np

from hpcfg.arrays import FloatArray
from hpcfg.errors import InputError
from hpcfg.files.text import read_columns

PEAK_RANGE = 0.8, 1.25  # a beam is 1 at low multipoles, or where the maps were calibrated
LEAST_TRANSFER = 0.01


def read_beam(path: Path, edges: Sequence[int], lmax: int) -> FloatArray:
    """B_ell up to `lmax`. Past the table's end it falls on as a Gaussian."""
    ell, beam = _table(path, "beam", (edges[0], edges[-1] - 1))
    if not PEAK_RANGE[0] < beam.max() < PEAK_RANGE[1]:
        raise InputError(f"{path} peaks at {beam.max():.3g}; give B_ell that is near 1 at low multipoles")
    wanted = np.arange(lmax + 1)
    exponent = wanted * (wanted + 1) / (ell[-1] * (ell[-1] + 1))
    tail = beam.max() * np.clip(beam[-1] / beam.max(), 0, 1) ** exponent
    result = np.where(wanted > ell[-1], tail, np.interp(wanted, ell, beam))
    if result[edges[0] : edges[-1]].min() <= 0:
        raise InputError(f"{path} reaches zero within the bins; lower fit.bin_edges, or drop that channel")
    return result


def read_transfer(path: Path, edges: Sequence[int], lmax: int) -> FloatArray:
    """The root of a table of the share of power that filtering leaves. It may be of bin centres."""
    ell, power = _table(path, "transfer function", (edges[1] - 1, edges[-2]))
    result = np.interp(np.arange(lmax + 1), ell, np.maximum(power, 0))
    low, high = np.quantile(result[edges[0] : edges[-1]], [0, 1])
    if low < LEAST_TRANSFER or high > PEAK_RANGE[1] ** 2:
        raise InputError(
            f"{path} runs from {low:.3g} to {high:.3g} within the bins; give the share of power that is "
            f"left, and keep fit.bin_edges to where it is over {LEAST_TRANSFER}"
        )
    return np.sqrt(result)


def _table(path: Path, kind: str, span: tuple[int, int]) -> tuple[FloatArray, FloatArray]:
    """Multipoles and values. The table must start by the first of `span`, and go on to the second."""
    try:
        if ".fit" in path.name.lower():
            spectra = np.atleast_2d(hp.read_cl(path))
            columns = spectra[[2 if len(spectra) > 2 else -1]]  # of T, E, B, as healpy orders them
        else:
            columns = read_columns(path)
        ell, values = columns if len(columns) == 2 else (np.arange(columns.size, dtype=float), columns[0])
        if not (np.isfinite(values).all() and ell.size > 1 and ell[0] >= 0 and np.all(np.diff(ell) > 0)):
            raise ValueError("the multipoles do not rise, or a value is not finite")
    except (OSError, ValueError, IndexError, TypeError) as error:
        raise InputError(f"{path} is no {kind} ({error}); give columns of ell and value") from None
    if ell[0] > span[0] or ell[-1] < span[1]:
        raise InputError(f"{path} covers ell = {ell[0]:g} to {ell[-1]:g}; extend it over all of fit.bin_edges")
    return ell, values
