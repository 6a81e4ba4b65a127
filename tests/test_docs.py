"""Every example in the manual and in the public docstrings runs."""

import doctest
import inspect

import pytest

import fastpr
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = [name for name in fastpr.__all__ if name != "__version__"]
PUBLIC = [
    getattr(package, name)
    for package in (fastpr, *filter(inspect.ismodule, map(fastpr.__getattr__, PACKAGES)))
    for name in package.__all__
    if callable(getattr(package, name))
]
TEXTS = {page.name: page.read_text(encoding="utf-8").replace("```", "") for page in PAGES}
TEXTS |= {item.__name__: item.__doc__ for item in PUBLIC}


@pytest.mark.usefixtures("figures")
@pytest.mark.parametrize("name", [name for name, text in TEXTS.items() if ">>>" in text])
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(
        TEXTS[name], {"__name__": "example"}, name, name, 0
    )
    assert doctest.DocTestRunner().run(examples).failed == 0
