import re

import pytest
from support import ROOT, launch, summary_of

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


@pytest.mark.slow
def test_the_forecast_of_the_manual_runs_as_printed(tmp_path):
    (tmp_path / "mine.toml").write_text(
        re.search(r"```toml\n(.+?)```", (ROOT / "docs/forecasts.md").read_text(), re.DOTALL)[1]
    )
    launch(
        "hpcfg",
        "smica",
        "mine.toml",
        "--set=realizations=4",
        "--set=calibration_realizations=30",
        cwd=tmp_path,
        ranks=2,
    )
    null, injected = summary_of(tmp_path / "runs" / "mine")["cells"]
    assert injected["r_mean"] - null["r_mean"] == pytest.approx(0.01, abs=2 * injected["sigma_mean"])
