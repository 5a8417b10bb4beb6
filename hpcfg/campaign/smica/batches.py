"""The fits of some realizations: sampled in batches, and each free to fail without stopping the others."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.errors import JaxRuntimeError

from hpcfg.arrays import FloatArray
from hpcfg.campaign.smica.fits import posterior_record
from hpcfg.campaign.smica.plan import Cell, SmicaPlan
from hpcfg.errors import describe
from hpcfg.files.results import Record
from hpcfg.smica.posterior import FitStart, finish_fits

FAILURE = "failure"
FAILURE_TEXT = np.dtype("S240")


@dataclass
class CellFit:
    """One realization in one cell."""

    index: int
    cell: Cell
    record: dict[str, Any]
    start: FitStart | None = None  # None if it has failed


@contextmanager
def recording_failure(*fits: CellFit) -> Iterator[None]:
    """An error in the block leaves these fits with only its text and their band powers."""
    try:
        yield
    except (OSError, MemoryError, JaxRuntimeError):
        raise  # the machine's fault, which another launch may not meet
    except Exception as error:
        for fit in fits:
            text = np.array(describe(error).encode(), FAILURE_TEXT)
            fit.start, fit.record = None, {"covariance": fit.record["covariance"], FAILURE: text}


def finish_cells(
    fits: Sequence[CellFit], plan: SmicaPlan, batch: int, chi2_modes: Mapping[str, FloatArray]
) -> list[Record]:
    """Sample the fits, and return each realization's record. With a `batch` of 1 they go one by one."""
    alike, settings = Counter((cell.bands, cell.choice) for cell in plan.cells), plan.run.fit
    groups = defaultdict(list)
    for place, fit in enumerate(fits):
        if fit.start:
            key = fit.cell.bands, fit.cell.choice, fit.start.chains.kind
            groups[(place, 1) if batch == 1 else (key, batch * alike[key[:2]])].append((fit, fit.start))
    for (_, width), group in groups.items():
        members, starts = zip(*group, strict=True)
        with recording_failure(*members):
            posteriors = finish_fits(starts, warmup=settings.warmup, draws=settings.draws, width=width)
            for fit, posterior in zip(members, posteriors, strict=True):
                with recording_failure(fit):
                    fit.record |= posterior_record(posterior, fit.cell.choice, chi2_modes[fit.cell.bands])
    records: dict[int, dict[str, Any]] = defaultdict(dict)
    for fit in fits:
        records[fit.index] |= {f"{fit.cell.group}/{name}": value for name, value in fit.record.items()}
    return list(records.values())
