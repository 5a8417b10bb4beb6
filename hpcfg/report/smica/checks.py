"""The null tests of observed maps, in words and in tables."""

from collections.abc import Iterator

from hpcfg.files.results import Summary
from hpcfg.report.page import Alarm, Table, number

NOTABLE_DEPTH = 0.03
WILD_DEPTH = 2  # the factor beyond which a slip is likelier than an error
FEW_SIMULATIONS = 20
MOST_NAMED = 4
_SPLIT_FAULTS = {
    "sky": "sees the sky differently from the other splits",
    "shape": "has noise of another spectrum than the other splits",
    "shared": "has noise that some splits share, which BIASES r",
}


def check_verdict(summary: Summary) -> Iterator[str]:
    data = summary["data"]
    yield from _instrument_verdict(summary)
    if not (checks := data.get("checks")):
        return
    flagged = {family: [row for row in rows if row["flagged"]] for family, rows in checks.items()}
    for row in flagged["gain"]:
        size = number(row["value"], "+.1%")
        if row is checks["gain"][-1]:
            yield Alarm(
                f"GAIN or TRANSFER error in all channels: the CMB's E modes are {size} off the simulations' "
                "in amplitude. Check the filtering, the beams and the units."
            )
        else:
            yield Alarm(
                f"GAIN error at {row['name']}: {size} against the others. Correct its gain or its beam."
            )
    for row in flagged["angle"]:
        where = "in" if row is checks["angle"][-1] else "at"
        yield Alarm(
            f"Polarization ANGLE error {where} {row['name']}: EB gives {number(row['value'], '+.2f')}°. It "
            "turns E modes into B modes; rotate the maps back."
        )
    if failed := _strongest(flagged["splits"]):
        faults = "; ".join(f"{row['name']} {_SPLIT_FAULTS[row['kind']]}" for row in failed)
        yield Alarm(f"The SPLITS fail {len(flagged['splits'])} null test(s): {faults}.")
    if moved := _strongest(flagged["stability"]):
        names = ", or without ".join(row["name"] for row in moved)
        yield Alarm(f"r is UNSTABLE: without {names}, it shifts by more than the simulations allow.")
    if (count := summary.get("realizations", FEW_SIMULATIONS)) < FEW_SIMULATIONS:
        yield Alarm(
            f"With {count} simulations the null tests can hardly fail. RAISE realizations to 50 or more."
        )
    titles = {"stability": "stability", "gain": "gains", "angle": "angles", "splits": "split differences"}
    passed = ", ".join(title for family, title in titles.items() if checks[family] and not flagged[family])
    yield f"Null tests that pass: {passed or 'none'}. Clean data raise any flag in under 5% of runs."


def check_tables(data: Summary) -> Iterator[Table]:
    if not (checks := data.get("checks")):
        return
    caption = (
        "r with one channel or one bin left out, to first order. The scatter is what chance gives that shift. "
        "Here and below, the significance is against the simulations, and p allows for the number of tests."
    )
    yield Table("Stability", [_left_out(row, data) for row in checks["stability"]], caption)
    depths = [*(f"{row['ratio']:.3f} ({row['source']})" for row in data["depths"]), ""]
    rows = [
        {"channel": gain["name"], "depth / simulated": depth}
        | {"gain error [%]": _estimate(gain, 100), "gain test": _outcome(gain)}
        | {"angle [°]": _estimate(angle, 1), "angle test": _outcome(angle)}
        for depth, gain, angle in zip(depths, checks["gain"], checks["angle"], strict=True)
    ]
    caption = (
        "Gains from the CMB's E modes, and angles from EB. Each entry supposes that it is the only error, so "
        "one true error shows in several. The one that fits best is flagged."
    )
    yield Table("Gains and angles", rows, caption)
    by_split: dict[str, dict[str, str]] = {}
    for row in checks["splits"]:
        channel = _channel_and_split(row)[0]
        alike = [each for each in checks["splits"] if _channel_and_split(each)[0] == channel]
        if row is _strongest([each for each in alike if each["kind"] == row["kind"]])[0]:
            entries = by_split.setdefault(channel, {"channel": channel} | dict.fromkeys(_SPLIT_FAULTS, "n/a"))
            entries[row["kind"]] = f"{_channel_and_split(row)[1]} {_outcome(row)}".strip()
    if by_split:
        caption = (
            "The worst of each channel's split tests: whether a split's departure from the mean follows the "
            "sky, whether its noise spectrum has another shape (3 splits or more), and whether splits "
            "share noise (4)."
        )
        yield Table("Splits", list(by_split.values()), caption)


def _instrument_verdict(summary: Summary) -> Iterator[str]:
    depths, own = summary["data"].get("depths", []), summary.get("own_simulations")
    measured = [row for row in depths if row["source"] == "splits"]
    if wild := [row for row in depths if not 1 / WILD_DEPTH < row["ratio"] < WILD_DEPTH]:
        ratios = ", ".join(f"{row['ratio']:.3g} at {row['name']}" for row in wild)
        yield Alarm(
            f"The NOISE is far from the stated depths: {ratios}. Check the units of the maps and of "
            "depth_uk_arcmin."
        )
    elif off := [row for row in measured if abs(row["ratio"] - 1) > NOTABLE_DEPTH]:
        ratios = ", ".join(f"{row['ratio']:.2f} at {row['name']}" for row in off)
        yield f"The splits show a depth of {ratios}, relative to the simulations. The fit allows for it."
    if any(row["source"] == "fit" for row in depths):
        yield "Where a channel has no splits, its noise is fitted, and σ includes that."
    if any(row["source"] == "stated" for row in depths):
        yield "With fit.depth_sigma = 0 the stated depths count as EXACT: 5% of error can move r by σ or more."
    if summary["data"].get("resampled"):
        yield "Some maps were RESAMPLED before masking, which spreads bright sources beyond narrow holes."
    if own:
        yield (
            f"Your {', '.join(own)} simulations calibrate the fit and also check it, so the check cannot show "
            "where they differ from the data."
        )


def _channel_and_split(row: Summary) -> tuple[str, str]:
    channel, _, split = row["name"].rpartition(", ")
    return (row["name"], "") if row["kind"] == "shared" else (channel, split)


def _strongest(rows: list[Summary]) -> list[Summary]:
    """Those of equal p, as all are that pass, go by their significance."""
    return sorted(rows, key=lambda row: (row["p_value"] or 0, -abs(row["sigmas"] or 0)))[:MOST_NAMED]


def _left_out(row: Summary, data: Summary) -> dict[str, str]:
    known = row["value"] is not None
    sizes = {
        "r": number(data["r"] + row["value"] if known else None),
        "shift": number(row["value"], "+.2g"),
        "scatter": number(row["error"], ".2g"),
    }
    return {"without": row["name"], **({} if data["blinded"] else sizes), "test": _outcome(row)}


def _estimate(row: Summary, scale: float) -> str:
    error = "" if row["error"] is None else f" ± {row['error'] * scale:.2g}"
    return number(row["value"], "+.2f", scale) + error


def _outcome(row: Summary) -> str:
    if row["sigmas"] is None:
        return "n/a"
    return f"{row['sigmas']:+.1f}σ, p = {row['p_value']:.2g}" + " FLAGGED" * row["flagged"]
