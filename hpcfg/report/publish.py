"""The files beside results.h5."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import h5py
import jinja2

from hpcfg.files.atomic import replacing
from hpcfg.files.folder import FIGURES
from hpcfg.files.maps import write_map
from hpcfg.files.quantities import quantity_at
from hpcfg.files.results import Summary, open_results, read_json, read_text
from hpcfg.report.biposh.layout import biposh_page
from hpcfg.report.page import Picture
from hpcfg.report.smica.chains import write_chains
from hpcfg.report.smica.layout import smica_page

PAGES = {"smica": smica_page, "biposh": biposh_page}
REVEALING = ("maps/data_*.fits", "sacc/cells_*.fits", "chains/data[._]*")  # left by a launch that showed r


Chore = Callable[[], Any]


def _in_turn(chores: Sequence[Chore]) -> list[Any]:
    return [chore() for chore in chores]


def publish(folder: Path, do: Callable[[Sequence[Chore]], list[Any]] = _in_turn) -> str:
    """Write the report and every other file that is made from results.h5. Returns the verdict.

    Several processes may call it together, with a `do` that shares the chores out and gives each all results.
    """
    with open_results(folder) as results:
        summary, run = read_json(results, "summary"), read_text(results, "run")
        do(
            [
                partial(_write_data_files, folder, results, summary),
                *_map_chores(folder / "maps", results, summary),
            ]
        )
        page = PAGES[summary["campaign"]](results, summary)
        names = [f"{FIGURES}/figure_{count:02d}.pdf" for count in range(1, len(page.pictures) + 1)]
        pictures = do(
            [partial(_write_figure, folder, *each) for each in zip(names, page.pictures, strict=True)]
        )
        content = {"page": page, "pictures": pictures, "summary": summary, "run": run}
        do([partial(_write_page, folder, **content, versions=read_json(results, "versions"))])
    return "\n".join([f"Sky: {summary['sky']}", *page.verdict, f"Report: {folder / 'report.html'}"])


def _write_data_files(folder: Path, results: h5py.File, summary: Summary) -> None:
    """Earlier figures go too: they may be out of date, or show an r that is now blinded."""
    _write_text(folder / "summary.json", read_text(results, "summary") + "\n")
    _write_text(folder / "run.toml", read_text(results, "run"))
    outdated = [
        f"{FIGURES}/figure_[0-9][0-9].pdf",
        *(REVEALING if summary.get("data", {}).get("blinded") else ()),
    ]
    for path in [path for pattern in outdated for path in folder.glob(pattern)]:
        path.unlink()
    if "data" in results:
        from hpcfg.report.smica.sacc_export import write_sacc

        write_sacc(folder / "sacc", results)
        write_chains(folder / "chains", results)


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _write_figure(folder: Path, name: str, picture: Picture) -> dict[str, str]:
    with replacing(folder / name) as draft:
        return {"image": picture.render(draft), "caption": picture.caption, "pdf": name}


def _write_page(folder: Path, **content: object) -> None:
    source = files("hpcfg.report").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    _write_text(folder / "report.html", template.render(content))


def _map_chores(folder: Path, results: h5py.File, summary: Summary) -> list[Chore]:
    creator = f"hpcfg {read_json(results, 'versions')['hpcfg']}"
    skies: dict[str, str] = {cell["name"]: cell["sky_description"] for cell in summary.get("cells", [])}

    def write(path: str) -> None:
        (*_, owner, name), quantity = path.split("/"), quantity_at(path)
        cards = {"SKY": skies.get(owner, str(summary["sky"])), "CREATOR": creator, "CONTENT": quantity.meaning}
        with replacing(folder / f"{owner}_{name}.fits") as draft:
            columns = {name.upper(): results[path][()]}
            write_map(draft, columns, units=quantity.units or "1", frame=summary["coordinates"], cards=cards)

    paths: list[str] = []
    results.visititems(lambda path, item: paths.append(path) if isinstance(item, h5py.Dataset) else None)
    return [partial(write, path) for path in paths if quantity_at(path).is_map]
