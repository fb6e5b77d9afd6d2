"""Series and DataFrames in Python's loops and branches, against the plain call."""

import numpy as np
import pandas as pd
import pytest

import funcgrad as fg
from funcgrad.options import using_options

POINTS = np.array([[0.7, 1.3], [0.9, 1.3], [0.1, 0.2]])
STEPS = 300  # more than there may be paths


def reassigned(p):
    m, x = pd.Series(p), np.ones(2)
    for _ in range(STEPS):
        x = np.tanh(m.to_numpy() * x)
        if x[0] > 0.5:
            m = m * 1.001
    return m.to_numpy()


def written_under_two_names(p):
    m = other = pd.Series(p, ["a", "b"])
    for _ in range(STEPS):
        if m["a"] < 0.8:
            m["a"] += 0.003 * m["b"]
    return other.to_numpy()


def with_text(p):
    table = pd.DataFrame({"a": p, "b": 2 * p, "c": ["x", "y"]})
    while table.a.sum() < 2.123:
        table = table.assign(a=table.a + table.b / 70)
    return table.a[table.c == "y"].to_numpy()


def written_afterwards(p):
    m = pd.Series(p)
    for _ in range(STEPS):
        m = np.tanh(m * p) + 0.1
    m[0] = 5
    return m.to_numpy()


def given_an_older_column(p):
    table = pd.DataFrame({"a": p, "b": 2 * p})
    column = table.a**2
    if p[0] > 0.8:
        table["b"] = column
    return table.b.to_numpy()


def relabelled(p):
    m = pd.Series(p)
    if p[0] > 0.8:
        m.index = [1, 0]
    return m[0]


def perhaps_shared(p):
    m = first = pd.Series(p)
    if p[0] > 0.8:
        m = 2 * m
    is_first = m is first
    m[0] = 5
    return first.to_numpy() + is_first


def perhaps_one_object(p):
    if p[0] > 0.8:
        m = n = pd.Series(p)
    else:
        m, n = pd.Series(p), pd.Series(2 * p)
    m[0] = 5
    return n.to_numpy()


@pytest.mark.parametrize(
    "f",
    [
        *(reassigned, written_under_two_names, with_text, written_afterwards),
        *(given_an_older_column, relabelled, perhaps_shared, perhaps_one_object),
    ],
)
def test_as_in_the_plain_call(f):
    both = fg.jit(lambda p: fg.jvp(f, (p,), (p,)))
    for p in POINTS:
        value, slope = both(p)
        np.testing.assert_allclose(value, f(p))
        difference = (f(p * (1 + 1e-7)) - f(p * (1 - 1e-7))) / 2e-7
        np.testing.assert_allclose(slope, difference, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("f", [reassigned, written_under_two_names, written_afterwards])
def test_the_loop_is_rolled(f):
    assert len(str(fg.jit(f).lower(POINTS[0])).splitlines()) < STEPS / 3


def test_what_a_branch_cannot_give_is_named():
    def f(p):
        last = None
        for x in p:
            if x > 1:
                last = (lambda t: lambda: t)(2 * x)
        return last() if last else 0.0

    with using_options(most_paths=2), pytest.raises(fg.TracingError, match="such as a function"):
        fg.jit(f)(POINTS[0])


@pytest.mark.parametrize("name", ["label", "data", "length", "present", "matrix", "array"])
def test_a_column_of_any_name_is_an_attribute(name):
    table = pd.DataFrame({name: [1.0, 0.0], "other": [2.0, 3.0]})
    found = fg.jit(lambda table: np.where(getattr(table, name) == 1, table.other, 0))(table)
    np.testing.assert_array_equal(found, [2, 0])


def test_a_column_or_a_row_is_deleted_on_one_side_of_a_branch():
    def f(p):
        table, row = pd.DataFrame({"a": p, "b": 2 * p}), pd.Series(p)
        if p[0] > 1:
            del table["b"], row[0]
        return table.to_numpy().sum() + row.sum()

    slope = fg.jit(fg.grad(f))
    assert [slope(np.array([x, 1.0])).tolist() for x in (0.5, 2)] == [[4, 4], [1, 2]]
    with pytest.raises(KeyError):
        fg.jit(lambda p: pd.DataFrame({"a": p}).__delitem__("b"))(np.ones(2))
