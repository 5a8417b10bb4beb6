"""The report of a BipoSH campaign."""

from typing import Any

import h5py

from hpcfg.report.page import Page, Picture, Table, number
from hpcfg.report.sky_plots import Panel, Scale, sky_figure

LEAD = "P"
PANELS: dict[str, tuple[str, Scale]] = {
    "r_eff": ("r_eff at 150 GHz", "linear"),
    "snr": ("signal-to-noise against CMB and noise", "linear"),
    "sigma": ("σ(r_eff), with chance correlations", "from zero"),
    "r95": ("95% upper limit on r_eff", "from zero"),
    "sigma_null": ("σ(r_eff) of CMB and noise alone", "from zero"),
    "noise_free": ("r_eff of the input foreground", "linear"),
}


def biposh_page(results: h5py.File, summary: dict[str, Any]) -> Page:
    kinds = sorted(summary["estimators"], key=lambda kind: kind != LEAD)
    pictures = []
    for kind in kinds:
        group = results["estimators"][kind]
        panels = [Panel(group[name][()], *style) for name, style in PANELS.items() if name in group]
        caption = f"Estimator {kind}. Grey is where the tapered mask is under 0.99."
        pictures.append(Picture(sky_figure(panels, summary["coordinates"]), caption))
    rows = [_row(kind, summary["estimators"][kind]) for kind in kinds]
    caption = "r_eff is the r whose B modes would have the same local power as the foreground has at 150 GHz."
    return Page("Where is the foreground?", _verdict(summary), [Table(rows, caption)], pictures)


def _verdict(summary: dict[str, Any]) -> list[str]:
    lead = summary["estimators"][LEAD]
    longitude, latitude = lead["r95_min_lonlat_deg"]
    sentences = [
        f"Over {summary['sky_fraction']:.0%} of the sky, the foreground at 150 GHz averages "
        f"r_eff = {lead['r_eff_mean']:.3g}. It stands 3σ above CMB and noise in "
        f"{lead['fraction_above_3_sigma']:.0%} of that area.",
        f"The lowest 95% limit is r_eff < {lead['r95_min']:.3g}, at {summary['coordinates'] or 'map'} "
        f"coordinates ({longitude:.1f}°, {latitude:.1f}°). The lowest of many limits is partly luck.",
    ]
    if summary["identical_splits"]:
        sentences.insert(0, "Both splits are the SAME map, so any noise in it is counted as foreground.")
    if "error_over_sigma" in lead:
        sentences.append(
            f"The map differs from the input foreground's by {lead['error_over_sigma']:.2f} σ in rms."
        )
    return sentences


def _row(kind: str, headlines: dict[str, Any]) -> dict[str, str]:
    return {
        "estimator": kind,
        "mean r_eff": number(headlines["r_eff_mean"]),
        "median σ": number(headlines["sigma_median"]),
        "median σ, CMB and noise alone": number(headlines["sigma_null_median"]),
        "highest signal-to-noise": number(headlines["snr_max"], ".1f"),
        "lowest r95": number(headlines["r95_min"]),
    }
