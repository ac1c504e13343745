"""Runs the code samples of the README and the manual, and the main example."""

import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import FIXTURES, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SAMPLE.search(page.read_text("utf-8"))], ids=name_of
)
def test_samples_run(page, tmp_path, monkeypatch):
    """A line `expression  # -> value` must also give that value."""
    shutil.copytree(FIXTURES / "models" / "binary" / "model", tmp_path / "old_model")
    monkeypatch.chdir(tmp_path)
    code = "\n".join(SAMPLE.findall(page.read_text("utf-8")))
    code = re.sub(r"^(\S.*?)  # -> (.*)$", r"assert_equal(\1, \2)", code, flags=re.MULTILINE)
    script = tmp_path / "samples.py"  # AutoGraph reads a function's source from its file.
    script.write_text(code, "utf-8")
    runpy.run_path(str(script), {"assert_equal": np.testing.assert_array_equal})


def prose_of(page):
    return SAMPLE.sub("", page.read_text("utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    def exists(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    assert [link for link in links if not exists(*link)] == []


@pytest.mark.lengthy
def test_the_main_example_serves_its_offline_scores(tmp_path, capsys):
    pytest.importorskip("lightgbm")
    runpy.run_path(str(ROOT / "examples" / "late_flights.py"))["main"](tmp_path, range(5, 7))
    *scores, replay = capsys.readouterr().out.splitlines()[-3:]
    plain, with_rolling = (float(line.split()[-1]) for line in scores)
    assert with_rolling > plain + 0.03
    assert re.search(r"scores of \d{3} flights", replay)


@pytest.mark.lengthy
def test_the_demo_agrees_with_pandas(flights):
    command = [sys.executable, ROOT / "examples" / "flight_delays.py"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = re.findall(r"(\d+) to (\w+) +([\d,]+) +([\d.]+) min", printed)
    miles = flights["distance"]
    shares = miles.groupby(miles).sum().cumsum() / miles.sum()
    boundaries = shares.index[np.searchsorted(shares, np.arange(1, 8) / 8)]
    assert [float(low) for low, *_ in rows] == [0, *boundaries]
    for low, high, count, delay in rows:
        in_bin = flights[miles.between(float(low), float(high), inclusive="left")]
        assert int(count.replace(",", "")) == len(in_bin)
        assert float(delay) == pytest.approx(in_bin["dep_delay"].mean(), abs=0.005)
