"""The docs against the code."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = (ROOT / "docs/api.md").read_text()


@pytest.mark.parametrize("module_name", ["dasweep", "dasweep.methods", "dasweep.selection"])
def test_the_reference_has_every_public_name(module_name):
    section = REFERENCE.split(f"## `{module_name}`\n")[1].split("\n## ")[0]
    names = importlib.import_module(module_name).__all__
    assert [name for name in names if not re.search(rf"`{name}\b", section)] == []


@pytest.mark.parametrize(
    "name", ["adapt", "run_sweep", "evaluate", "Run.suggest", "Run.refine", "Model.load"]
)
def test_the_reference_has_a_functions_parameters(name):
    function = importlib.import_module("dasweep")
    for attribute in name.split("."):
        function = getattr(function, attribute)
    documented = re.search(rf"`{name}\((.*?)\)`", REFERENCE)[1].replace("*, ", "").split(", ")
    assert documented == [p for p in inspect.signature(function).parameters if p != "self"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_has_its_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings
            ], path
