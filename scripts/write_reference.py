"""Write docs/api.md from the docstrings: `python scripts/write_reference.py`."""

import importlib
import inspect
import re
from pathlib import Path

import funcgrad as fg

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = [
    "funcgrad",
    "funcgrad.tree",
    "funcgrad.testing",
    "funcgrad.testing.strategies",
    "funcgrad.scipy.linalg",
    "funcgrad.scipy.special",
    "funcgrad.scipy.stats",
    "funcgrad.dask",
]
INTRODUCTION = """# API reference

<!-- scripts/write_reference.py writes this page from the docstrings. -->

The public interface is the names on this page, and the attributes of a graph that
[Explaining a gradient](explain.md) lists. Everything else is internal and may change in any
release: other modules and names, the attributes of tree structures and of what `trace` and `lower`
give, and the wording of printed programs and of errors.

The examples use these imports, and the names of their own module:

```python
import numpy as np
import funcgrad as fg
```
"""


def public_names(module):
    """What a module exports, by name, other than modules."""
    members = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {name: value for name, value in members.items() if not inspect.ismodule(value)}


def has_own_docstring(value):
    """An instance, such as a distribution, is described by its module instead."""
    return inspect.isroutine(value) or inspect.isclass(value)


def methods(name, value):
    """The public methods of a class, or of the function that `jit` returns."""
    owner = type(fg.jit(abs)) if value is fg.jit else value
    if inspect.isclass(owner):
        for method, function in vars(owner).items():
            if inspect.isfunction(function) and not method.startswith("_"):
                yield f"{name}(fun).{method}", function


def signature(name, value):
    """The call, without annotations, or the bare name of a class that users only receive."""
    if inspect.isclass(value) and not name.islower():
        return name
    parameters = inspect.signature(value).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    text = str(inspect.Signature(plain)).replace("=Ellipsis", "")
    return name + re.sub(r"<class '([\w.]+)'>", r"\1", text).replace("numpy.", "np.")


def markdown(value):
    """A docstring, with its examples fenced."""
    paragraphs = inspect.getdoc(value).split("\n\n")
    return "\n\n".join(f"```pycon\n{p}\n\n```" if p.startswith(">>>") else p for p in paragraphs)


def sections(module):
    names = public_names(module)
    yield f"## `{module.__name__}`"
    yield f"```python\nfrom {module.__name__} import *\n```"
    yield markdown(module)
    if instances := [f"`{name}`" for name, value in names.items() if not has_own_docstring(value)]:
        yield f"It has {', '.join(instances)}."
    for name, value in names.items():
        if has_own_docstring(value):
            yield f"### `{name}`"
            for label, each in [(name, value), *methods(name, value)]:
                yield f"**`{signature(label, each)}`**\n\n{markdown(each)}"


def current_page():
    parts = [part for name in MODULES for part in sections(importlib.import_module(name))]
    return "\n".join([INTRODUCTION, "\n\n".join(parts), ""])


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
