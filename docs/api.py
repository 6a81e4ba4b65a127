"""Builds the API reference from the docstrings: `python docs/api.py [FOLDER]`."""

import inspect
import sys
import warnings
from pathlib import Path

import pdoc
from pdoc.doc import Class, Doc, Function, Module, Variable

import fastpr


def is_shown(name: str) -> bool:
    """scikit-learn's metadata routing would add several long entries to every estimator."""
    is_routing = name.endswith("_request") or name == "get_metadata_routing"
    return name == "__init__" or not (name.startswith("_") or is_routing)


def members_of(cls: Class) -> list[Doc]:
    """With inherited ones, which pdoc leaves out when the base class is private or foreign."""
    members = []
    for name, member in cls.members.items():
        home, value = (cls.modulename, member.qualname), getattr(cls.obj, name, None)
        if not is_shown(name):
            continue
        if inspect.isfunction(value):  # pdoc takes a method under `available_if` for a variable
            members.append(Function(*home, value, home))
        elif isinstance(member, Variable) and isinstance(value, property):
            members.append(member)
    return sorted(members, key=lambda member: member.name)


def build(folder: Path) -> None:
    # pdoc looks for source in `__module__`, which public classes set to their package.
    warnings.filterwarnings("ignore", "Cannot determine where")
    for name in pdoc.extract.walk_specs([fastpr.__name__]):
        for member in Module.from_name(name).members.values():
            if isinstance(member, Class):
                member.own_members = members_of(member)
    pdoc.render.configure(docformat="numpy", show_source=False, footer_text=fastpr.__version__)
    pdoc.pdoc(fastpr.__name__, output_directory=folder)
    print(folder / "index.html")


if __name__ == "__main__":
    build(Path(sys.argv[1] if len(sys.argv) > 1 else "build/api"))
