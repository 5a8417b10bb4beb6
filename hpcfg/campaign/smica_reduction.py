"""From a SMICA campaign's fits to its stacked posteriors, maps and headline numbers."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hpcfg.arrays import Array, FloatArray
from hpcfg.campaign.smica_plan import Cell, SmicaPlan
from hpcfg.campaign.smica_tasks import Study
from hpcfg.files.ledger import Ledger
from hpcfg.files.results import Record
from hpcfg.parallel.moments import Moments

FIT_STAGE = "fit"
HISTOGRAM_BINS = 100
FEWEST_FOR_A_LIMIT = 100  # draws at r >= 0
_PER_FIT = ("r_draws", "r_map", "sigma_fisher", "chi2", "dof", "ess", "r_hat", "divergences", "converged")


def residual_maps(plan: SmicaPlan, ledger: Ledger, index: int) -> FloatArray:
    """The cleaned CMB B map minus the input one, as [cell, pixel]."""
    record = ledger.read(FIT_STAGE, index, [f"cells/{cell.name}/residual_alm" for cell in plan.cells])
    return np.array([plan.survey.unwindowed(alm.astype(complex)) for alm in record.values()])


def reduce_smica(
    study: Study, residuals: Moments, stack: Callable[[Sequence[str]], Mapping[str, Array]]
) -> Record:
    """Everything in results.h5 that is not per realization. `stack` gives paths as [realization, ...]."""
    plan, survey = study.plan, study.plan.survey
    reduced = {
        "bin_edges": survey.edges,
        "window": survey.grid.embed(survey.separation.window, 0),
        **study.data,
    }
    for name, calibration in study.calibrations.items():
        reduced[f"calibration/{name}/frequencies"] = calibration.frequencies_ghz
        for key in ("noise", "tensor", "lensing", "leakage", "mode_counts"):
            reduced[f"calibration/{name}/{key}"] = getattr(calibration, key)
    summary: dict[str, Any] = {
        "campaign": "smica",
        "sky": plan.sky_description,
        "coordinates": plan.geometry.frame,
        "nside": plan.geometry.nside,
        "realizations": plan.run.realizations,
        "cut_pixels": plan.cut_pixels,
        "cells": [],
    }
    for cell, bias, variance in zip(plan.cells, residuals.mean, residuals.variance, strict=True):
        group = f"cells/{cell.name}/"
        fits = {
            path.removeprefix(group): rows for path, rows in stack([group + key for key in _PER_FIT]).items()
        }
        # Every fit has as many draws, so pooling them averages the posteriors.
        density, edges = np.histogram(fits["r_draws"], HISTOGRAM_BINS, density=True)
        reduced |= {group + "stacked_posterior": density, group + "r_edges": edges}
        reduced |= {group + "bias": survey.grid.embed(bias), group + "variance": survey.grid.embed(variance)}
        summary["cells"].append(_cell_summary(plan, cell, fits))
    if study.data:
        summary["data"] = _data_summary({key: study.data[f"data/{key}"] for key in _PER_FIT}, fits["chi2"])
    return {**reduced, "summary": json.dumps(summary, indent=2)}


def _cell_summary(plan: SmicaPlan, cell: Cell, fits: Mapping[str, Array]) -> dict[str, Any]:
    draws = fits["r_draws"].reshape(plan.run.realizations, -1)
    means, (low, high) = draws.mean(axis=1), np.quantile(draws, [0.16, 0.84], axis=1)
    scatter = means.std(ddof=1)
    return {
        "name": cell.name,
        "sky": plan.sky,
        "bands": cell.bands,
        "model": plan.run.fit.model,
        "n_fg": plan.run.fit.n_fg,
        "r_true": cell.r,
        "r_mean": means.mean(),
        # The calibration's error is common to all fits. It is that of a mean over as many skies of its own.
        "r_mean_error": scatter * np.sqrt(1 / len(means) + 1 / plan.run.calibration_realizations),
        "r_map_mean": fits["r_map"].mean(),
        "r_scatter": scatter,
        "sigma_mean": draws.std(axis=1, ddof=1).mean(),
        "sigma_fisher_mean": fits["sigma_fisher"].mean(),
        "coverage_68": np.mean((low <= cell.r) & (cell.r <= high)),
        "chi2_per_dof": _number(fits["chi2"].mean() / (fits["dof"][0] or np.nan)),
        "ess_min": _number(fits["ess"].min()),
        "r_hat_max": _number(fits["r_hat"].max()),
        "divergences": int(fits["divergences"].sum()),
        "unconverged": int(np.sum(~fits["converged"])),
    }


def _data_summary(fit: Record, simulated_chi2: FloatArray) -> dict[str, Any]:
    draws = fit["r_draws"]
    physical = draws[draws >= 0]
    worse = (1 + np.sum(simulated_chi2 >= fit["chi2"])) / (1 + simulated_chi2.size)
    return {
        "r": draws.mean(),
        "sigma": draws.std(ddof=1),
        "r_95": np.quantile(physical, 0.95) if physical.size >= FEWEST_FOR_A_LIMIT else None,
        "chi2_p_value": worse if np.isfinite(fit["chi2"]) else None,
        **{key: _number(fit[key]) for key in _PER_FIT if key != "r_draws"},
    }


def _number(value: float) -> float | None:
    """JSON has no NaN."""
    return value if np.isfinite(value) else None
