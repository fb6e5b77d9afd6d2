"""The manual's snippets run, its links lead somewhere, and its reference is complete and current.

The blocks of a page run in order, in one namespace. A `pycon` block is a doctest. A `python` block
is executed, with the tests that it defines; if a `text` block that shows an exception comes next,
it must raise that.
"""

import doctest
import importlib
import inspect
import itertools
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^```(?P<kind>python|pycon)\n(?P<code>(?:(?!```).*\n)*)```\n"
    r"(?:\n```text\n(?P<error>\w+Error): (?P<message>.*))?",
    re.MULTILINE,
)
reference = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def in_place(blocks):
    """The blocks' code at its own line numbers, so that a failure points into the page."""
    code = ""
    for block in blocks:
        line = block.string.count("\n", 0, block.start("code"))
        code += "\n" * (line - code.count("\n")) + block["code"]
    return code


def run_session(blocks, page, names):
    session = doctest.DocTestParser().get_doctest(in_place(blocks), {}, page.name, str(page), 0)
    assert session.examples, f"{page.name} has a pycon block with no prompt"
    session.globs, report = names, []
    outcome = doctest.DocTestRunner(verbose=False).run(
        session, out=report.append, clear_globs=False
    )
    assert not outcome.failed, "".join(report)


def run_script(block, page, names):
    code = compile(in_place([block]), str(page), "exec")
    if block["error"]:
        with pytest.raises(Exception, match=re.escape(block["message"])) as caught:
            exec(code, names)
        assert caught.typename == block["error"]
    else:
        exec(code, names)
    for test in re.findall(r"^def (test_\w+)\(\)", block["code"], re.MULTILINE):
        names[test]()


def run_page(page):
    names, text = {"__name__": "__main__"}, page.read_text(encoding="utf-8")
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```py"), "a block is indented, or has another language name"
    for kind, group in itertools.groupby(blocks, lambda block: block["kind"]):
        if kind == "pycon":
            run_session(group, page, names)
        else:
            for block in group:
                run_script(block, page, names)


@each_page
def test_snippets_run(page):
    run_page(page)


@pytest.mark.parametrize(
    "text",
    [
        "```python\nx = 1\n```\n```pycon\n>>> x\n2\n```\n",
        "```pycon\n>>> x = 1\n```\n```python\nassert x == 2\n```\n",
        "```python\ndef test_sum():\n    assert 1 + 1 == 3\n```\n",
        "```python\nraise KeyError('bad')\n```\n\n```text\nValueError: bad\n```\n",
        "```py\npass\n```\n",
    ],
)
def test_a_wrong_snippet_fails(text, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(text, encoding="utf-8")
    with pytest.raises(AssertionError):
        run_page(page)


def test_the_readme_links_to_every_page_and_example_and_to_nothing_missing():
    linked = set(re.findall(r"\]\(([\w./-]+)[#)]", README.read_text(encoding="utf-8")))
    expected = {*ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")} - {ROOT / "docs/index.md"}
    assert not expected - {ROOT / link for link in linked}
    assert not [link for link in linked if not (ROOT / link).exists()]


def test_the_architecture_names_every_folder_and_no_missing_path():
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    package = ROOT / "funcgrad"
    named = set(re.findall(r"`([\w/]+(?:/|\.py))`", text))
    assert not [path for path in named if not ((package / path).exists() or (ROOT / path).exists())]
    folders = {path.parent.relative_to(package) for path in package.glob("*/**/__init__.py")}
    assert not {f"{folder.as_posix()}/" for folder in folders} - named


@pytest.mark.parametrize("module", reference["MODULES"])
def test_every_public_name_has_a_docstring_with_an_example(module):
    module = importlib.import_module(module)
    names = reference["public_names"](module)
    assert names
    for name, value in names.items():
        docstring = inspect.getdoc(value if reference["has_own_docstring"](value) else module)
        assert ">>> " in (docstring or ""), name


def test_the_reference_is_current():
    page = reference["PAGE"].read_text(encoding="utf-8")
    assert page == reference["current_page"](), "run `python scripts/write_reference.py`"
