"""What a report is made of."""

import base64
import io
import re
from dataclasses import dataclass
from math import floor, log10
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

MILLI = 1e3  # r is shown in thousandths
_SUBSCRIPT = re.compile(r"(?<=[rDN])_(eff|ℓ|L)\b")  # as the captions have to write it


class Alarm(str):
    """A sentence of the verdict that stands against the result."""

    alarming = True


@dataclass(frozen=True)
class Picture:
    figure: Figure
    caption: str

    def render(self, pdf: Path) -> str:
        """Save it for a paper, and return it as a data URI for the page."""
        png = io.BytesIO()
        for axes in self.figure.axes:
            for label in (axes.xaxis.label, axes.yaxis.label):
                label.set_text(_SUBSCRIPT.sub(r"$_\\mathrm{\1}$", label.get_text()))
        self.figure.savefig(png, format="png", dpi=110)
        self.figure.set_layout_engine(None)  # laying it out again would take as long as drawing it
        with rc_context({"pdf.fonttype": 42}):  # journals refuse the default, Type 3
            self.figure.savefig(pdf, format="pdf", dpi=200)
        return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[dict[str, str]]  # by column heading
    caption: str


@dataclass(frozen=True)
class Page:
    title: str
    verdict: list[str]
    tables: list[Table]
    pictures: list[Picture]


def with_error(value: float, error: float) -> str:
    """Both to the error's second digit."""
    decimals = min(max(1 - floor(log10(error or 1)), 0), 9)
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"


def number(value: float | None, form: str = ".3g", scale: float = 1) -> str:
    return "n/a" if value is None else format(value * scale, form)
