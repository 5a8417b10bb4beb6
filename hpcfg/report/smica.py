"""The report of a SMICA campaign."""

from typing import Any

import h5py
import numpy as np
from matplotlib.figure import Figure

from hpcfg.report.page import Page, Picture, number
from hpcfg.report.sky_plots import Panel, sky_figure

MILLI = 1e3
ALARM_SIGMA = 3
POOR_FIT_P = 0.02


def smica_page(results: h5py.File, summary: dict[str, Any]) -> Page:
    cells, frame = summary["cells"], summary["coordinates"]
    verdict = [_cell_verdict(cell, summary["realizations"]) for cell in cells]
    caption = "Each cell's posteriors, averaged over realizations. Dashed lines mark the input r."
    pictures = [Picture(_posteriors(results, cells), caption)]
    if "data" in summary:
        verdict = [*_data_verdict(summary["data"]), *verdict]
        cleaned = sky_figure([Panel(results["data/cmb"][()], "cleaned B [μK]", "signed")], frame)
        pictures.append(Picture(cleaned, "The cleaned CMB B map of the data, within the fitted multipoles."))
    for cell in cells:
        group = results["cells"][cell["name"]]
        panels = [
            Panel(group["bias"][()], "bias [μK]", "signed"),
            Panel(group["variance"][()], "variance [μK²]", "from zero"),
        ]
        caption = f"{cell['name']}: mean and variance of the cleaned CMB B map minus the input one."
        pictures.append(Picture(sky_figure(panels, frame), caption))
    caption = "r, scatter and σ are in units of 10⁻³. Coverage is that of central 68% intervals."
    return Page("What is r?", verdict, [_row(cell) for cell in cells], caption, pictures)


def _data_verdict(data: dict[str, Any]) -> list[str]:
    if data["r_95"] is None:
        limit = "Too few draws have r >= 0 for an upper limit: check the noise depths and a_lens."
    else:
        limit = f"r < {data['r_95']:.3g} at 95%, for a flat prior on r >= 0."
    sentences = [f"The data give r = {data['r']:.3g} ± {data['sigma']:.2g}. {limit}"]
    if not data["converged"]:
        sentences.append(
            "The fit to the data did NOT converge, so do not quote it. Raise fit.draws or lower fit.n_fg."
        )
    if (p_value := data["chi2_p_value"]) is not None:
        quality = "poor: check the noise, beams and units" if p_value < POOR_FIT_P else "not rejected"
        sentences.append(
            f"χ² is {data['chi2']:.0f} for {data['dof']} degrees of freedom, with p = {p_value:.2f} among the "
            f"simulations, so the fit is {quality}. χ² is blind to a bias from further foregrounds."
        )
    return sentences


def _cell_verdict(cell: dict[str, Any], realizations: int) -> str:
    # A posterior of power is skewed upwards, so that its peak is the fairer test of bias.
    offset = (cell["r_map_mean"] - cell["r_true"]) / cell["r_mean_error"]
    ratio = cell["r_scatter"] / cell["sigma_mean"]
    errors_hold = abs(ratio - 1) * np.sqrt(2 * (realizations - 1)) < ALARM_SIGMA
    return (
        f"{cell['name']}: simulations of r = {cell['r_true']:g} return {cell['r_mean']:.3g}, with σ = "
        f"{cell['sigma_mean']:.2g} each. "
        + ("No bias is detected" if abs(offset) < ALARM_SIGMA else "r is BIASED")
        + f" (the mean MAP is {offset:+.1f} standard errors off), and the scatter "
        + ("agrees" if errors_hold else "does NOT agree")
        + f" with σ (ratio {ratio:.2f})."
        + (f" {cell['unconverged']} fits did NOT converge, and are included." if cell["unconverged"] else "")
    )


def _row(cell: dict[str, Any]) -> dict[str, str]:
    return {
        "cell": cell["name"],
        "input r": number(cell["r_true"], "g", MILLI),
        "mean r": f"{cell['r_mean'] * MILLI:.2f} ± {cell['r_mean_error'] * MILLI:.2f}",
        "mean MAP": number(cell["r_map_mean"], ".2f", MILLI),
        "scatter": number(cell["r_scatter"], ".2f", MILLI),
        "σ": number(cell["sigma_mean"], ".2f", MILLI),
        "Fisher σ": number(cell["sigma_fisher_mean"], ".2f", MILLI),
        "coverage": number(cell["coverage_68"], ".0%"),
        "χ²/dof": number(cell["chi2_per_dof"], ".2f"),
        "least ESS": number(cell["ess_min"], ".0f"),
        "unconverged": str(cell["unconverged"]),
    }


def _posteriors(results: h5py.File, cells: list[dict[str, Any]]) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="r [10⁻³]", ylabel="posterior density [per 10⁻³]")
    for cell in cells:
        group = results["cells"][cell["name"]]
        edges, density = group["r_edges"][()] * MILLI, group["stacked_posterior"][()] / MILLI
        (line,) = axes.plot((edges[1:] + edges[:-1]) / 2, density, label=cell["name"])
        axes.axvline(cell["r_true"] * MILLI, color=line.get_color(), linestyle="--", linewidth=1)
    if "data" in results:
        draws = results["data/r_draws"][()].ravel() * MILLI
        axes.hist(draws, 40, density=True, color="black", alpha=0.3, label="the data")
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    return figure
