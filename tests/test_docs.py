"""The API reference matches the docstrings, its examples run, and the links of all pages resolve."""

import doctest
import re
import runpy

import numpy as np
import pytest
from helpers import ROOT, write_recording

import scenegen
from scenegen.acoustics import directions

API = runpy.run_path(str(ROOT / "docs/make_api.py"))


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/api.md").read_text() == API["format_page"](), "run `make keys`"


@pytest.mark.parametrize("title", API["list_public_objects"]())
def test_each_public_function_has_an_example_that_runs(demo, monkeypatch, title):
    monkeypatch.chdir(demo)
    write_recording(demo / "data/starss23", "a")
    (test,) = doctest.DocTestFinder(recurse=False).find(
        API["list_public_objects"]()[title], globs={"scenegen": scenegen, "np": np}
    )
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_the_examples_of_the_conventions_run():
    failed, attempted = doctest.testmod(directions)
    assert attempted and not failed


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/*.md")]), ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in list_anchors(target)), f"{path}#{anchor}"
