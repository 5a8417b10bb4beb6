"""The files beside results.h5."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import h5py
import jinja2

from hpcfg.files.atomic import replacing
from hpcfg.files.folder import FIGURES
from hpcfg.files.maps import write_map
from hpcfg.files.quantities import quantity_at
from hpcfg.files.results import open_results, read_json, read_text
from hpcfg.report.biposh.layout import biposh_page
from hpcfg.report.page import Page
from hpcfg.report.smica.chains import write_chains
from hpcfg.report.smica.layout import smica_page

PAGES = {"smica": smica_page, "biposh": biposh_page}
REVEALING = ("maps/data_*.fits", "sacc/cells_*.fits", "chains/data[._]*")  # left by a launch that showed r


def publish(folder: Path) -> str:
    """Write the report and every other file that is made from results.h5. Returns the verdict."""
    with open_results(folder) as results:
        summary, run = read_json(results, "summary"), read_text(results, "run")
        _write_text(folder / "summary.json", read_text(results, "summary") + "\n")
        _write_text(folder / "run.toml", run)
        _write_maps(folder / "maps", results, summary)
        if "data" in results:
            from hpcfg.report.smica.sacc_export import write_sacc

            write_sacc(folder / "sacc", results)
            write_chains(folder / "chains", results)
        elif summary.get("data", {}).get("blinded"):
            for path in [path for pattern in REVEALING for path in folder.glob(pattern)]:
                path.unlink()
        page = PAGES[summary["campaign"]](results, summary)
        source = files("hpcfg.report").joinpath("page.html").read_text(encoding="utf-8")
        template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
        html = template.render(
            page=page,
            pictures=_write_figures(folder, page),
            summary=summary,
            run=run,
            versions=read_json(results, "versions"),
        )
    _write_text(folder / "report.html", html)
    return "\n".join([f"Sky: {summary['sky']}", *page.verdict, f"Report: {folder / 'report.html'}"])


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _write_figures(folder: Path, page: Page) -> list[dict[str, str]]:
    """Those of an earlier report go first: they may be out of date, or show an r that is now blinded."""
    for earlier in folder.glob(f"{FIGURES}/figure_[0-9][0-9].pdf"):
        earlier.unlink()
    pictures = []
    for count, picture in enumerate(page.pictures, 1):
        name = f"{FIGURES}/figure_{count:02d}.pdf"
        with replacing(folder / name) as partial:
            pictures.append({"image": picture.render(partial), "caption": picture.caption, "pdf": name})
    return pictures


def _write_maps(folder: Path, results: h5py.File, summary: dict[str, Any]) -> None:
    paths: list[str] = []
    results.visit(paths.append)
    creator = f"hpcfg {read_json(results, 'versions')['hpcfg']}"
    skies = {cell["name"]: cell["sky_description"] for cell in summary.get("cells", [])}
    for path in paths:
        if isinstance(results[path], h5py.Dataset) and (quantity := quantity_at(path)).is_map:
            *_, owner, name = path.split("/")
            with replacing(folder / f"{owner}_{name}.fits") as partial:
                write_map(
                    partial,
                    {name.upper(): results[path][()]},
                    units=quantity.units or "1",
                    frame=summary["coordinates"],
                    cards={
                        "SKY": skies.get(owner, summary["sky"]),
                        "CREATOR": creator,
                        "CONTENT": quantity.meaning,
                    },
                )
