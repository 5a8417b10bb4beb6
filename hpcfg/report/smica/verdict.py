"""What a SMICA campaign found, in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from hpcfg.files.results import Summary
from hpcfg.report.page import Alarm, with_error
from hpcfg.report.smica.checks import check_verdict
from hpcfg.report.smica.residual import residual_verdict

ALARM_SIGMA = 3
NEAR_FLOOR = 2  # in sigmas
SKEW = 0.2  # in sigmas; the mean of a posterior of power lies this far above its peak
AT_FLOOR = 1.5  # the same, where the posterior is cut off at the true r
POOR_FIT_P = 0.02
PRIOR_SHIFT = 0.5  # in sigmas, between an end of the posterior's interval and that of the profile's
MODEL_SHIFT = 2  # in the larger of two models' sigmas
FEW_CELLS = 4  # up to here, each cell gets a sentence


def verdict(summary: Summary) -> list[str]:
    headline, sentences = None, []
    if data := summary.get("data"):
        headline, *rest = _blinded_verdict(data) if data.get("blinded") else _data_verdict(data)
        sentences = [*residual_verdict(data), *check_verdict(summary), *rest, *_fit_verdict(data)]
    fits = summary["cells"] + ([summary["data"]] if "data" in summary else [])
    if any(fit["model"] == "hybrid" and fit["moments"] < min(fit["n_fg"], 2) for fit in fits):
        sentences.append(
            "There are too few frequencies for all of the hybrid model's moments, so spectral indices that "
            "vary can still BIAS r."
        )
    sentences += _study_verdict(summary) if summary["cells"] else []
    if headline is None:
        return sentences
    if alarms := [sentence for sentence in sentences if isinstance(sentence, Alarm)]:
        others = [sentence for sentence in sentences if sentence not in alarms]
        return [
            headline,
            Alarm(f"Do NOT trust r yet: the checks raise {len(alarms)} alarm(s)."),
            *alarms,
            *others,
        ]
    return [headline, "None of the checks below raises an alarm.", *sentences]


def model_label(entry: Summary) -> str:
    return f"{entry['model']} {entry['n_fg']}"


def is_biased(cell: Summary, realizations: int) -> bool:
    """Student's t allows for a scatter that few realizations have measured."""
    allowed = stdtrit(realizations - 1, ndtr(ALARM_SIGMA)) * cell["r_mean_error"]
    lift = AT_FLOOR if near_floor(cell) else SKEW
    return not -allowed < cell["r_mean"] - cell["r_true"] < allowed + lift * cell["sigma_mean"]


def near_floor(cell: Summary) -> bool:
    return cell["r_true"] - cell["r_floor"] < NEAR_FLOOR * cell["sigma_mean"]


def depends_on_prior(posterior: Sequence[float], profile: Sequence[float], sigma: float) -> bool:
    return bool(np.abs(np.subtract(posterior, profile)).max() > PRIOR_SHIFT * sigma)


def _disagree(estimates: Sequence[tuple[float, float]]) -> bool:
    return any(abs(a - b) > MODEL_SHIFT * max(error, other) for a, error in estimates for b, other in estimates)


def _data_verdict(data: Summary) -> list[str]:
    if data["r_95"] is None:
        limit = "Too few draws have r >= 0 for an upper limit: check the noise depths and a_lens."
    else:
        limit = f"r < {data['r_95']:.3g} at 95%, for a flat prior on r >= 0."
    sentences = [
        f"The data give r = {with_error(data['r'], data['sigma'])} with the {data['model']} model. {limit}"
    ]
    if data["r_map"] - data["r_floor"] < data["sigma"]:
        sentences.append("The CMB's power cannot be negative, which LIFTS that mean: quote the upper limit.")
    low, high = data["profile_68"]
    leans = depends_on_prior(data["interval_68"], data["profile_68"], data["sigma"])
    sentences.append(
        f"The likelihood alone gives {low:.3g} to {high:.3g} at 68%, so that r "
        + ("DEPENDS on the prior." if leans else "hardly depends on the prior.")
    )
    peaks = ", ".join(f"{each['r_map']:.3g} ({model_label(each)})" for each in data["models"])
    if _disagree([(each["r_map"], each["sigma_fisher"]) for each in data["models"]]):
        sentences.append(
            f"r DEPENDS on the foreground model: it peaks at {peaks}. Simple models are the more easily biased."
        )
    else:
        sentences.append(f"The foreground models agree within their errors: r peaks at {peaks}.")
    return sentences


def _blinded_verdict(data: Summary) -> list[str]:
    apart = any(abs(each["shift_sigmas"]) > MODEL_SHIFT for each in data["models"])
    return [
        "r is BLINDED. To see it, run again on this folder with output.blinded = false; nothing is refitted.",
        "r DEPENDS on the foreground model." if apart else "The foreground models agree within their errors.",
    ]


def _fit_verdict(data: Summary) -> list[str]:
    sentences: list[str] = []
    if not data["converged"]:
        sentences.append(
            Alarm("The fit did NOT converge even when extended. Raise fit.draws or lower fit.n_fg.")
        )
    if (p_value := data["chi2_p_value"]) is not None:
        figures = (
            f"χ² is {data['chi2']:.0f} for {data['dof']} degrees of freedom, with p = {p_value:.2f} among the "
            "simulations"
        )
        # A rank among few simulations cannot be low, however far beyond them the data lie.
        if p_value < POOR_FIT_P or (data.get("chi2_sigmas") or 0) > ALARM_SIGMA:
            sentences.append(Alarm(f"The fit is POOR: {figures}. Check the noise, beams and units."))
        else:
            sentences.append(
                f"{figures}, so the fit is not rejected. χ² is blind to a bias from further foregrounds."
            )
    return sentences


def _results(cells: list[Summary]) -> list[str]:
    if len(cells) <= FEW_CELLS:
        return [
            f"{cell['name']}: simulations of r = {cell['r_true']:g} return "
            f"{with_error(cell['r_mean'], cell['r_mean_error'])}, with σ = {cell['sigma_mean']:.2g} each."
            for cell in cells
        ]
    lowest, errors = min(cell["r_true"] for cell in cells), dict[str, list[float]]()
    for cell in cells:
        if cell["r_true"] == lowest:
            errors.setdefault(model_label(cell), []).append(cell["sigma_mean"])
    spans = (" to ".join(dict.fromkeys(f"{end(each):.2g}" for end in (min, max))) for each in errors.values())
    by_model = ", ".join(f"{span} ({model})" for span, model in zip(spans, errors, strict=True))
    return [f"At r = {lowest:g}, σ(r) is {by_model}."]


def _study_verdict(summary: Summary) -> list[str]:
    cells = summary["cells"]
    sentences = _results(cells)

    def among(flagged: list[Summary]) -> str:
        if len(flagged) <= FEW_CELLS:
            return ", ".join(cell["name"] for cell in flagged)
        skies: dict[str, dict[str, None]] = {}
        for cell in flagged:
            skies.setdefault(cell["sky"], {})[model_label(cell)] = None
        groups = "; ".join(f"{sky} sky: {', '.join(models)}" for sky, models in skies.items())
        return f"{len(flagged)} of {len(cells)} cells ({groups})"

    biased = [cell for cell in cells if is_biased(cell, summary["realizations"])]
    lifted = [cell for cell in cells if near_floor(cell)]
    if lifted:
        sentences.append(f"The CMB's power cannot be negative, which LIFTS the mean r in {among(lifted)}.")
    sentences.append(
        Alarm(f"r is BIASED in {among(biased)}.")
        if biased
        else f"The simulations show no {'other ' * bool(lifted)}bias."
    )
    if caught := [cell for cell in cells if (cell.get("residual_test") or {}).get("detection_rate", 0) > 0.5]:
        sentences.append(f"The residual test mostly finds foreground in the cleaned maps of {among(caught)}.")
    if bins := summary.get("leaky_bins"):
        where = ", ".join(f"{low}-{high}" for low, high in bins)
        sentences.append(
            f"At ℓ {where}, E modes leak more power into B than lensing and noise have, which widens σ."
        )
    tolerance = ALARM_SIGMA / np.sqrt(2 * (summary["realizations"] - 1))
    for sign, word, tone in ((1, "SMALLER", Alarm), (-1, "larger", str)):
        if off := [cell for cell in cells if sign * (cell["r_scatter"] / cell["sigma_mean"] - 1) > tolerance]:
            sentences.append(tone(f"σ is {word} than the scatter in {among(off)}."))
    if all(abs(cell["r_scatter"] / cell["sigma_mean"] - 1) <= tolerance for cell in cells):
        sentences.append("The simulated scatter of r agrees with σ.")
    if summary["mode_count"] == "paper":
        sentences.append("Modes are counted as in the paper, which overstates σ on a tapered patch.")
    intervals = ("interval_68_mean", "profile_68_mean", "sigma_mean")
    if leaning := [cell for cell in cells if depends_on_prior(*(cell[key] for key in intervals))]:
        sentences.append(f"r DEPENDS on the prior in {among(leaning)}: compare the profile's interval.")
    alike: dict[tuple[Any, ...], list[tuple[float, float]]] = {}
    for cell in cells:
        key = cell["sky"], cell["sky_seed"], cell["bands"], cell["r_true"]
        alike.setdefault(key, []).append((cell["r_mean"], cell["sigma_mean"]))
    if skies := dict.fromkeys(key[0] for key, estimates in alike.items() if _disagree(estimates)):
        sentences.append(f"r DEPENDS on the foreground model on these skies: {', '.join(skies)}.")
    if failures := summary.get("failed_fits"):
        sentences.append(
            f"{len(failures)} fits FAILED with an error and are left out; summary.json lists them."
        )
    stuck = {cell["name"]: cell["unconverged"] - cell.get("failed", 0) for cell in cells}
    if count := sum(stuck.values()):
        where = among([cell for cell in cells if stuck[cell["name"]]])
        sentences.append(f"{count} fits did NOT converge even when extended, and are included, in {where}.")
    else:
        sentences.append(f"Every {'other ' * bool(failures)}simulated fit converged.")
    return sentences
