"""The API reference builds without warnings, and has every public name."""

import inspect
import re

import fastpr
from tests.conftest import ROOT

ROUTING = re.compile(r"set_\w+_request|get_metadata_routing")


def public_names(package):
    for name in package.__all__:
        item = getattr(package, name)
        yield name
        if inspect.isclass(item):
            for member, value in inspect.getmembers(item):
                is_public = not member.startswith("_") and not ROUTING.fullmatch(member)
                if is_public and (callable(value) or isinstance(value, property)):
                    yield f"{name}.{member}"


def test_every_public_name_has_an_entry(python, tmp_path):
    python(f"""
        import runpy, pathlib, warnings, matplotlib.axes
        build = runpy.run_path({str(ROOT / "docs" / "api.py")!r})["build"]
        warnings.simplefilter("error", UserWarning)
        build(pathlib.Path({str(tmp_path)!r}))
    """)
    packages = filter(inspect.ismodule, (getattr(fastpr, name) for name in fastpr.__all__))
    for package in [fastpr, *packages]:
        page = (tmp_path / f"{package.__name__.replace('.', '/')}.html").read_text("utf-8")
        entries = re.findall(r'(?:id="|href="fastpr/)([\w.]+?)(?:\.html)?"', page)
        assert set(public_names(package)) - set(entries) == set(), package.__name__
        assert not re.search(r'src="https?:|<link[^>]+href="https?:', page)
