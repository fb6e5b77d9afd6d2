"""Tables, pictures and folding."""

import re
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.options import using_options

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")

KEYS = ['say "hi"', "<b>x</b>", "{a|b}", "]; n0 -> n9", "a&amp;b", "\\N\\", "two\nlines", "`#35;`"]


@pytest.fixture
def graph():
    return fg.explain(lambda a, b: (a + b) * (b + 1))(2.0, 1.0)


@pytest.fixture
def awkward():
    return fg.explain(lambda p: sum(p.values()))(dict.fromkeys(KEYS, 1.0))


def test_arrays_are_summarised():
    table = str(fg.explain(lambda x: x[0, 0])(np.array([[-1.5, 2.0], [np.nan, np.inf]])))
    assert "f64[2,2] -1.5 to 2, 1 nan, 1 inf" in table
    assert "f64[0]" in str(fg.explain(np.sum)(np.zeros(0)))


def test_edges_carry_their_derivatives(graph):
    expected = [("0", "2", "1"), ("1", "2", "1"), ("1", "3", "1"), ("2", "4", "2"), ("3", "4", "3")]
    assert re.findall(r'n(\d) -> n(\d) \[label=" *× (\d)', graph.to_dot()) == expected
    arrows = re.findall(r'n(\d) -->\|"× (\d)"\| n(\d)', graph.to_mermaid())
    assert [(start, end, label) for start, label, end in arrows] == expected


def test_names_stay_text_in_tables_and_mermaid(awkward):
    assert len(str(awkward).splitlines()) == 1 + len(awkward.nodes)
    headings = re.findall(r'n\d+\["<b>([^<>"{}`&|\\]*)</b>', awkward.to_mermaid())
    decoded = [re.sub(r"#(\d+);", lambda code: chr(int(code[1])), text) for text in headings]
    assert len(decoded) == len(awkward.nodes)
    for key in KEYS:
        assert f"p[{key!r}]" in decoded
        assert f"p[{key!r}]" in str(awkward)


@needs_dot
def test_names_stay_text_in_pictures(awkward, tmp_path):
    awkward.save(tmp_path / "g.svg")
    picture = ElementTree.parse(tmp_path / "g.svg")
    texts = {element.text for element in picture.findall(".//{*}text")}
    assert {f"p[{key!r}]" for key in KEYS} <= texts
    assert len(picture.findall(".//{*}g[@class='node']")) == len(awkward.nodes)


@needs_dot
def test_png_pdf_and_notebooks(graph, tmp_path):
    for name, start in [("g.png", b"\x89PNG"), ("g.PDF", b"%PDF")]:
        graph.save(str(tmp_path / name))
        assert (tmp_path / name).read_bytes().startswith(start)
    assert "gradient 5" in graph._repr_svg_()


def test_without_graphviz(graph, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="apt install graphviz"):
        graph.save(tmp_path / "g.svg")
    assert graph._repr_svg_() is None
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match=r"pip install graphviz"):
        graph.save(tmp_path / "g.svg")
    assert graph._repr_svg_() is None
    with pytest.raises(ValueError, match=r"\.svg, \.png"):
        graph.save(tmp_path / "g.txt")
    assert not list(tmp_path.iterdir())


def doubling(x, steps):
    for _ in range(steps):
        x = (x + x) / 2
    return x


@using_options(most_unrolled=6000)
def test_too_many_paths_are_refused_with_their_count():
    with pytest.raises(ValueError, match=f"{2**200:,} paths"):
        fg.explain(doubling, 0)(1.0, 200).paths("x")
    graph = fg.explain(doubling, 0)(1.0, 4)
    assert [path.product for path in graph.paths("x", limit=16)] == [1 / 16] * 16
    with pytest.raises(ValueError, match="16 paths"):
        graph.paths("x", limit=15)


@using_options(most_unrolled=6000)
def test_a_deep_graph_is_folded_and_keeps_its_nan_in_view():
    def f(x, y):
        for _ in range(2000):
            y = y + 1
        return doubling(np.log(doubling(x, 2500) - 2), 2500) + y

    graph = fg.explain(f)(1.0, 0.0)
    assert len(graph.nodes) == 12_005
    assert [len(path.edges) for path in graph.paths("y") if path.product == 1] == [2001]
    with pytest.raises(ValueError, match=r"about 1\.41e1505 paths"):
        graph.paths("x")
    for text in (str(graph), graph.to_dot(), graph.to_mermaid()):
        assert len(text.splitlines()) < 40
        assert "10,000 operations, folded" in text
        assert "first nan, forward" in text


def test_many_inputs_and_many_lines_are_folded():
    scope = {}
    exec(
        "def f(xs):\n y = 0\n" + "".join(f" y += xs[{k}]\n" for k in range(300)) + " return y",
        scope,
    )
    graph = fg.explain(scope["f"])([1.0] * 300)
    assert len(str(graph).splitlines()) <= 61
    assert "more inputs" in str(graph)
    assert len(graph.to_table(max_nodes=600).splitlines()) == 601
