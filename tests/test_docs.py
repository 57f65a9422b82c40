"""Every Python example in the README and the docs runs, and every link between the pages leads somewhere."""

import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(examples(page)), encoding="utf-8")
    run = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def anchors(page):
    """The ids that GitHub gives to a page's headings."""
    prose = re.sub(r"(?ms)^```.*?^```$", "", page.read_text(encoding="utf-8"))
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each file that a page links to, with the heading in it, if any."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    return [(page.parent / file if file else page, anchor) for file, anchor in found]


def test_links_lead_to_files_and_headings():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}


def test_the_docstrings_that_pages_point_to_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    names = re.findall(r'`help\("?(?:gr\.|gym_restructure\.|(?=ilp\.))([\w.]+)"?\)`', text)
    assert names
    assert [name for name in names if not resolve_name(f"gym_restructure.{name}").__doc__] == []


@pytest.mark.parametrize(
    "name",
    [
        "envs.blocks:all_states",
        "experiments.reproduce.ls_q:TUNED_Q",
        "experiments.scenarios:Scenario",
        "tabular:PAPER_LS",
        "wrappers.sb3:ChangeCallback",
    ],
)
def test_imports_from_the_released_manual_work(name):
    """Those of 0.1.0's examples that no example uses now."""
    assert resolve_name(f"gym_restructure.{name}")
