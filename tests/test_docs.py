import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest
from matplotlib.image import imread

import distkern
from docs import make_api
from workflows import overview_picture

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), namespace)
    assert namespace["dk"] is distkern


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([\w./-]+)(?:#[\w-]*)?\)", page.read_text(encoding="utf-8"))
    ]
    assert not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


def test_docstring_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    modules = [
        found.name for found in pkgutil.walk_packages(distkern.__path__, "distkern.") if ".cuda" not in found.name
    ]
    results = [doctest.testmod(importlib.import_module(name)) for name in modules]
    assert sum(result.attempted for result in results) > 10
    assert sum(result.failed for result in results) == 0


def test_the_api_reference_is_up_to_date():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.render(), "run `make api`"


def test_the_picture_can_be_drawn_again(tmp_path):
    overview_picture.main(tmp_path / "overview.png", rows=2000)
    assert imread(tmp_path / "overview.png").shape == imread(ROOT / "docs" / "overview.png").shape
