import re
import shutil
import subprocess

import pytest

# Appended to a copy of the page: what the browser has made of it.
PROBE = """<script>addEventListener("load", () => {
  const top = (selector) => document.querySelector(selector).getBoundingClientRect().top;
  document.title = JSON.stringify([
    [...document.images].filter((image) => image.naturalWidth > 400).length,
    top(".verdict") < top("table"),
    document.documentElement.scrollWidth <= innerWidth,
  ]);
})</script>"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.parametrize("campaign", ["smica", "biposh"])
def test_the_page_stands_alone_in_a_browser_and_each_figure_has_a_pdf(finished, tmp_path, campaign):
    page = (finished(campaign) / "report.html").read_text()
    (tmp_path / "alone.html").write_text(page + PROBE)
    browser = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path}/profile",
    ]
    shown = subprocess.run(
        [*browser, "--window-size=900,700", "--dump-dom", (tmp_path / "alone.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    pdfs = re.findall(r'href="(.+?)"', page)
    assert len(pdfs) > 5 and f"<title>[{len(pdfs)},true,true]</title>" in shown.stdout
    assert all((finished(campaign) / name).read_bytes().startswith(b"%PDF") for name in pdfs)
