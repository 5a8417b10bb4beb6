"""The residual test in words, and its table for a study."""

from collections.abc import Iterator

from hpcfg.files.results import Summary
from hpcfg.report.page import MILLI, Alarm, Table, number
from hpcfg.statistics import ALARM_P

ALARM_SIGMA = 2  # of the predicted bias


def residual_verdict(data: Summary) -> Iterator[str]:
    if not (test := data.get("residual_test")):
        return
    figures = (
        f"({test['sigma']:.1f}σ, p "
        f"{'< 0.001' if test['p_value'] < 0.001 else '= ' + format(test['p_value'], '.2g')})"
    )
    bias = "" if test["bias"] is None else f"{test['bias']:.2g} ± {test['bias_sigma']:.2g}"
    if test["p_value"] >= ALARM_P:
        yield f"The cleaned map shows no foreground residual {figures}." + (
            bias and f" The bias on r that it allows is {bias}."
        )
    elif not bias:
        yield (
            f"The cleaned map holds a foreground RESIDUAL {figures}. Whether the model allows for it is "
            "blinded."
        )
    elif abs(test["bias"]) > ALARM_SIGMA * test["bias_sigma"] or not (data["moments"] or data["n_fg"] > 2):
        remedy = "more channels or a higher n_fg" if data["model"] == "hybrid" else 'model = "hybrid"'
        yield Alarm(
            f"The cleaned map holds a foreground RESIDUAL {figures}, which BIASES r by {bias}. It calls for "
            f"{remedy}."
        )
    else:
        yield (
            f"The cleaned map holds a foreground residual {figures}, as much as an r of "
            f"{test['residual_r']:.2g}. "
            f"The model can absorb such a residual. What it has left in r is {bias}, within 2σ of none."
        )


def residual_tables(cells: list[Summary]) -> Iterator[Table]:
    rows = [
        {
            "cell": cell["name"],
            "true bias": number(cell["r_map_mean"] - cell["r_true"], ".2f", MILLI),
            "predicted bias": number(test["bias_mean"], ".2f", MILLI),
            "its σ": number(test["bias_sigma_mean"], ".2f", MILLI),
            "residual, as r": number(test["residual_r_mean"], ".2f", MILLI),
            "mean excess [σ]": number(test["sigma_mean"], ".1f"),
            "flagged": f"{test['detection_rate']:.0%}",
            "flagged by χ²": f"{test['chi2_detection_rate']:.0%}",
        }
        for cell in cells
        if (test := cell.get("residual_test"))
    ]
    if rows:
        yield Table(
            "The residual test",
            rows,
            f"The isotropy test of the cleaned maps, at p < {ALARM_P}. Biases are of the MAP, in units of "
            "10⁻³. A model with moments or further components may leave a residual in its map, and still "
            "allow for it in r.",
        )
