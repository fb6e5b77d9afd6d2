import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import funcgrad as fg

A, X = np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize("in_axis", [0, 1, -1])
@pytest.mark.parametrize("out_axis", [0, 1, -1])
def test_it_matches_a_loop(in_axis, out_axis):
    cube = np.arange(24.0).reshape(2, 3, 4)
    expected = np.stack([x.T @ x for x in np.moveaxis(cube, in_axis, 0)], out_axis)
    assert_array_equal(fg.vmap(lambda x: x.T @ x, in_axis, out_axis)(cube), expected, strict=True)


def test_axes_nest_as_the_trees_do():
    def function(params, table, *, shift):
        assert table is X and params["mode"] == "plain"
        return {"mapped": params["a"] * params["b"] + shift, "same": (table, 1.0)}

    in_axes = [{"a": 1, "b": None, "mode": 0}, None]
    mapped = fg.vmap(function, in_axes, {"mapped": 1, "same": (None, 0)})
    found = mapped({"mode": "plain", "a": A, "b": 2}, X, shift=X)
    assert_array_equal(found["mapped"], 2 * A + X)
    assert [x.tolist() for x in found["same"]] == [[1, 2, 3], [1, 1, 1]]
    assert not np.shares_memory(found["same"][0], X)


def test_it_nests_and_closes_over_outer_lanes():
    assert_array_equal(fg.vmap(lambda a: fg.vmap(lambda x: a - x)(X))(A[0]), A[0][:, None] - X)


def test_it_composes_with_grad_both_ways():
    def loss(w, row):
        return np.sin(w @ row)

    each = np.cos(A @ X)[:, None] * A
    assert_allclose(fg.vmap(fg.grad(loss), (None, 0))(X, A), each)
    assert_allclose(fg.grad(lambda w: fg.vmap(loss, (None, 0))(w, A).sum())(X), each.sum(0))


def test_an_unmapped_value_can_be_branched_on():
    slope = fg.grad(lambda s: fg.vmap(lambda x: x * s if s > 0 else x)(X).sum())
    assert (slope(1.0), slope(-1.0)) == (6, 0)


def test_an_index_out_of_range_in_one_lane_raises():
    with pytest.raises(IndexError):
        fg.vmap(lambda row, i: row[i])(A, np.array([0, 3]))


REFUSALS = {
    r"args\[0\] has 2, args\[1\]\['k'\] has 3": lambda: fg.vmap(max)(A, {"k": X}),
    "no array is mapped": lambda: fg.vmap(np.sin, None)(X),
    r"axis 0 of args\[1\], which is f64\[\]": lambda: fg.vmap(np.add)(X, 1.0),
    r"axis 0 of kwargs\['k'\]": lambda: fg.vmap(np.sin)(X, k=1.0),
    r"axis 2 of args\[0\]": lambda: fg.vmap(np.sin, 2)(A),
    "args should nest as": lambda: fg.vmap(np.add, (0,))(X, X),
    "out_axes is None for result": lambda: fg.vmap(np.sin, 0, None)(X),
    "out_axes is 1": lambda: fg.vmap(np.sin, 0, 1)(X),
    "an int or None": lambda: fg.vmap(np.sin, "rows"),
    "np.where": lambda: fg.vmap(lambda x: x[x > 0])(A),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_refused_with_the_line(message):
    with pytest.raises((TypeError, ValueError), match=r"test_vmap.py:\d+: .*" + message):
        REFUSALS[message]()
