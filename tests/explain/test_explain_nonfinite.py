"""Where a NaN or an infinity arose, and where zero hid one."""

import inspect

import numpy as np
import pytest
from scipy import special

import funcgrad as fg

X = np.array([-1.0, 0.0, 4.0])


def blame(f, *args):
    found = fg.explain(f)(*args).first_nonfinite()
    return found and (found.direction, found.operation, found.index, found.steps)


def test_the_finding_names_the_line_and_the_operands():
    def f(x):
        y = 3 / x
        return np.sum(np.sin(y))

    graph = fg.explain(f)(X)
    found = graph.first_nonfinite()
    assert found.source == (__file__, inspect.getsourcelines(f)[1] + 1)
    assert (found.operands, found.value, found.node, found.step) == (
        (3, 0),
        np.inf,
        graph["y"],
        None,
    )
    assert str(found) == f"{found.source}: in divide, forward: 3 / 0 is inf at index [1]"


@fg.custom_jvp
def root(x):
    return 2 * np.sqrt(x)


root.defjvp(lambda xs, ts: (root(*xs), ts[0] / np.sqrt(xs[0])))

CASES = {
    "unselected": (lambda x: np.where(x > 0, np.log(x), 0).sum(), None),
    "not indexed": (lambda x: np.log(x)[2], None),
    "made finite": (lambda x: np.exp(-1 / x**2).sum(), None),
    "unused": (lambda x: [np.log(x), x.sum()][1], None),
    "after a harmless one": (
        lambda x: np.sum(np.where(x > 0, np.log(x), 0) + np.arcsin(x)),
        ("forward", "arcsin", (2,), ()),
    ),
    "in an array with a harmless one": (
        lambda x: np.arccos(np.sqrt(x))[2],
        ("forward", "arccos", (2,), ()),
    ),
    "in another row of a product": (
        lambda x: (np.arccos(np.sqrt(x))[:, None] * np.ones(2) @ np.ones(2))[2],
        ("forward", "arccos", (2,), ()),
    ),
    "lost in a maximum": (
        lambda x: np.maximum(np.log(x[1]), np.arcsin(x[2])),
        ("forward", "arcsin", (), ()),
    ),
    "times zero": (lambda x: np.log(x) @ np.zeros(3), ("forward", "log", (0,), ())),
    "overflow": (lambda x: np.exp(x * 1000).sum(), ("forward", "exp", (2,), ())),
    "a constant": (lambda x: x[0] + np.inf, ("forward", "add", (), ())),
    "a constant result": (lambda x: np.nan, ("forward", "constant", (), ())),
    "jitted": (lambda x: fg.jit(np.log)(x).sum(), ("forward", "log", (0,), ())),
    "backward": (lambda x: np.sqrt(x[1:] * 2).sum(), ("backward", "sqrt", (0,), ())),
    "backward, past a hidden one": (
        lambda x: np.cbrt(x[1]) + np.sqrt(x[1] ** 2),
        ("backward", "cbrt", (), ()),
    ),
    "backward, in an array with a hidden one": (
        lambda x: np.sqrt(np.cbrt(x) * np.array([0, 1, 1]) + np.array([0, 1, 1])).sum(),
        ("backward", "cbrt", (1,), ()),
    ),
    "backward, from a value": (lambda x: (x[0] + 2) ** np.log(x[0]), ("forward", "log", (), ())),
    "inside a custom function": (lambda x: root(x).sum(), ("forward", "sqrt", (0,), ())),
    "in a rule": (lambda x: root(x[1]), ("backward", "root", (), ())),
    "loop": (
        lambda x: fg.fori_loop(0, 9, lambda i, y: np.log(y), x[2]),
        ("forward", "log", (), (3,)),
    ),
    "before a loop": (
        lambda x: fg.fori_loop(0, 9, lambda i, y: y + 1, np.log(x[0])),
        ("forward", "log", (), ()),
    ),
    "in the only row that is read": (
        lambda x: fg.scan(lambda c, row: (c, np.log(row)), 0.0, x)[1][1],
        ("forward", "log", (), (1,)),
    ),
    "while": (
        lambda x: fg.while_loop(lambda y: y > -1, lambda y: np.sqrt(y) - 1.5, x[2]),
        ("forward", "sqrt", (), (2,)),
    ),
    "nested loops": (
        lambda x: fg.fori_loop(
            0,
            3,
            lambda i, y: fg.fori_loop(0, 4, lambda j, z: z + 1 / (4 * i + j - 6 + x[1]), y),
            0.0,
        ),
        ("forward", "divide", (), (1, 2)),
    ),
    "loop, backward": (
        lambda x: fg.fori_loop(0, 5, lambda i, y: y + np.cbrt(x[2] - 1 - i), 0.0),
        ("backward", "cbrt", (), (3,)),
    ),
    "after a loop, backward": (
        lambda x: np.sqrt(fg.fori_loop(0, 4, lambda i, y: y - 1, x[2])),
        ("backward", "sqrt", (), ()),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_only_what_reaches_the_result_is_blamed(name):
    f, expected = CASES[name]
    assert blame(f, X) == expected
    value, gradient = fg.value_and_grad(f)(X)
    assert np.isfinite([value, *gradient]).all() == (expected is None)
    np.testing.assert_allclose(fg.explain(f)(X)["x"].gradient, gradient)


def test_blame_follows_one_element_through_a_special_function():
    blamed = blame(lambda x: special.erf(np.log(x))[1], np.array([-2.0, -3.0]))
    assert blamed == ("forward", "log", (1,), ())


def test_an_input_can_be_at_fault():
    data = np.array([np.nan, 1.0, np.inf])
    assert blame(lambda x: np.sum(x[1:] * 2), data) == ("forward", "input", (2,), ())
    assert blame(lambda x: x[1], data) is None


@pytest.mark.parametrize(
    ("f", "marked"),
    [
        (lambda x: np.sqrt(x[1]) ** 2, ["sqrt"]),
        (lambda x: np.sqrt(x[1] ** 2), ["square"]),
        (lambda x: np.where(x > 0, np.log(x), 0).sum(), ["log"]),
        (lambda x: np.sqrt(np.where(x > 0, x, 0)).sum(), ["where"]),
        (lambda x: np.sqrt(np.zeros(3) @ x), ["matmul"]),
        (lambda x: root(x[1]) * 0, ["root"]),
        (lambda x: np.sqrt(x[1]), []),
        (lambda x: np.sum(x * 0 + x**2), []),
    ],
)
def test_hidden_infinities_are_marked(f, marked):
    graph = fg.explain(f)(X)
    assert [node.operation for node in graph.hidden_infinities] == marked
    for text in (str(graph), graph.to_dot(), graph.to_mermaid()):
        assert text.count("inf taken as 0") == len(marked)


def test_a_loop_is_marked_with_the_steps():
    graph = fg.explain(lambda x: fg.scan(lambda c, y: (c + np.cbrt(y) ** 3, None), 0.0, x)[0])(X)
    assert "taken as 0 in step 1" in str(graph)
    bodies = map(graph.loops[0].body, range(3))
    assert [len(body.hidden_infinities) for body in bodies] == [0, 1, 0]
