import numpy as np
import pytest
from against_numpy import (
    NUMPY,
    assert_same_error,
    assert_same_outcome,
    assert_same_result,
    numbered,
    primitives_of,
    record,
    traced_call,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from funcgrad.ir import TracingError

seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
bounds = st.none() | st.integers(-5, 5)
slices = st.builds(slice, bounds, bounds, st.sampled_from([None, None, 2, -1, -2]))


@st.composite
def keys(draw, shape):
    """Subscripts of every kind, most of them valid."""
    key, axis = [], 0
    while axis <= len(shape) and draw(st.integers(0, 5)):
        kind = draw(st.sampled_from(["int", "slice", "array", "mask", "other"]))
        if kind == "other" or axis == len(shape):
            key.append(draw(st.sampled_from([None, ..., None, True, False])))
            if key[-1] is ... or axis == len(shape):
                axis += draw(st.integers(0, 1))
            continue
        positions = st.integers(
            -shape[axis], shape[axis] - draw(st.sampled_from([1] * 9 + [0])) if shape[axis] else 0
        )
        if kind == "mask":
            key.append(draw(arrays.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))])))
            axis += key[-1].ndim - 1
        elif kind == "array":
            extents = st.sampled_from([(2,), (1,), (3, 1), (3, 2), (), (0,)])
            key.append(draw(arrays.arrays(np.int32, extents, elements=positions)))
        else:
            key.append(draw(positions if kind == "int" else slices))
        axis += 1
    return tuple(key)


def is_integer(entry):
    return type(entry) is int or getattr(entry, "dtype", None) == np.int32


def with_traced(key, integers):
    remaining = iter(integers)
    return tuple(next(remaining, entry) if is_integer(entry) else entry for entry in key)


@seeded
@given(st.data(), shapes, st.integers(0, 4))
def test_reading_assigning_and_adding(data, shape, traced):
    assume(all(shape) or NUMPY >= "2.3.0")  # it used to excuse a bad index into an empty array
    key = data.draw(keys(shape))
    integers = [entry for entry in key if is_integer(entry)][:traced]

    def read(x, *integers):
        return x[with_traced(key, integers)]

    def write(x, *integers):
        at, y, z = with_traced(key, integers), np.copy(x), np.copy(x)
        values = 100 + numbered(*y[at].shape)
        y[at] = values
        y[at] *= 2
        np.add.at(z, at, values)
        return y, z

    if assert_same_outcome(read, numbered(*shape), *integers):
        assert_same_result(write, numbered(*shape), *integers)


@st.composite
def steps(draw, model):
    """A function that makes a view or a copy of `model`, given a traced zero."""
    kind = draw(st.sampled_from(["index", "index", "row", "transpose", "reshape", "ravel"]))
    if kind == "index":
        key = draw(arrays.basic_indices(model.shape, min_dims=1, allow_newaxis=True))
        return lambda x, zero: x[key]
    if kind == "row" and model.ndim > 1 and len(model):
        row = draw(st.integers(-len(model), len(model) - 1))
        return lambda x, zero: x[zero + row]
    if kind == "transpose":
        order = draw(st.permutations(range(model.ndim)))
        return lambda x, zero: x.transpose(order)
    if kind == "ravel":
        return lambda x, zero: x.ravel()
    rows = draw(st.sampled_from([n for n in (1, 2, 3, 4, 6) if model.size % n == 0]))
    return lambda x, zero: x.reshape(rows, model.size // rows)


@seeded
@given(st.data(), st.sampled_from([(12,), (4, 6), (2, 3, 4)]))
def test_writes_reach_exactly_the_aliases_that_numpy_has(data, shape):
    models, script = [numbered(*shape)], []
    for _ in range(data.draw(st.integers(2, 9))):
        chosen = data.draw(st.sampled_from([-1, -1, *range(len(models))]))
        if data.draw(st.integers(0, 2)):
            script.append((chosen, data.draw(steps(models[chosen]))))
            models.append(script[-1][1](models[chosen], 0))
        else:
            script.append((chosen, data.draw(keys(models[chosen].shape))))

    def run(x, zero):
        live, read = [x.copy()], []
        for chosen, step in script:
            if callable(step):
                live.append(step(live[chosen], zero))
            else:
                key = with_traced(step, [zero + entry for entry in step if type(entry) is int][:1])
                read.append(live[chosen][key].copy())
                live[chosen][key] += 100 * numbered(*read[-1].shape)
        live[-1] *= 3
        return live + read

    assert_same_outcome(run, numbered(*shape), 0)


def overlap(x):
    y = x.copy()
    y[1:] += y[:-1]
    y[::-1] = y
    return y


def scalars_are_immutable(x):
    y = x.copy()
    s = t = y[0, 0]
    s += 1
    total = before = y.sum()
    total *= 2
    y[0, 0] = 0
    cell = y[1, 1, ...]
    cell += 5
    return s, t, total, before, y


def casts(x):
    y = np.zeros_like(x, np.int32)
    y[0] = x[1] / 2
    y[1] = [x[0, 0], 2.5, True]
    y[2, :2] = x[None, 0, 1:]
    y[x > 7] = -1
    return y


def diagonals_and_broadcasts(x):
    y = x.copy()
    diagonal, spread = y.diagonal(), np.broadcast_to(y[0], (2, 3))
    np.einsum("ii->i", y)[1:] += 10
    y[0] *= 2
    y @= x
    return y, diagonal, spread


def other_writers(x):
    y = x.copy()
    y[0].fill(x[1, 1])
    np.copyto(y, 0, where=x > 7)
    np.subtract.at(y, ([1, 1], [2, 2]), x[0, :2])
    np.sum(x, 0, out=y[2])
    np.exp(y[1], y[1])
    return y


def copies_do_not_alias(x):
    y = x.copy()
    for other in (+y, y.astype(float), np.roll(y, 0), np.concatenate([y]), y.sum(()), y[[0, 1]]):
        other[0] = -1
    return y


def like_a_transpose(x):
    same, in_c, in_f = np.ones_like(x.T), np.ones_like(x.T, order="C"), np.ones_like(x, order="F")
    same[0] = x[1]
    in_c.reshape(-1)[1] = in_f.reshape(-1)[1] = 7
    return same.ravel(), in_c, in_f


def ridge(x):
    normal, scaled = x.T @ x, (x.T * 2).copy()
    normal.ravel()[::4] += 1
    scaled.reshape(-1)[1] = 0
    flat = (x.T * 2).ravel()
    flat[0] = 0
    return normal, scaled, flat


@pytest.mark.parametrize(
    "function",
    [
        overlap,
        scalars_are_immutable,
        casts,
        diagonals_and_broadcasts,
        other_writers,
        copies_do_not_alias,
        like_a_transpose,
        ridge,
    ],
)
def test_mutation(function):
    assert_same_result(function, numbered(3, 3))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.T * 2,
        lambda x: x[:, [0, 2]],
        lambda x: np.zeros_like(x.T),
        lambda x: np.full_like(x.T, 3, int),
    ],
)
def test_an_alias_that_depends_on_memory_order_is_refused(make):
    def function(x):
        y = make(x)
        y.reshape(-1)[1] = 0
        return y

    with pytest.raises(TracingError, match="memory order"):
        record(function, numbered(3, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[0.5],
        lambda x: x["a"],
        lambda x: x[x[0]],
        lambda x: x[0, 0, 0],
        lambda x: x[::0],
        lambda x: x[0.5:],
        lambda x: x[[0, 1], [0, 1, 2]],
        lambda x: x[np.array([True, False])],
        lambda x: x[x.astype(int)],
        lambda x: x.copy().__setitem__(0, np.ones(2)),
        lambda x: x.astype(np.uint8).__setitem__(0, 300),
        lambda x: x.astype(int).__iadd__(0.5),
        lambda x: x[0].copy().__iadd__(x),
        lambda x: x.copy().diagonal().__setitem__(0, 1),
        lambda x: np.broadcast_to(x.copy(), (2, 3, 3))[0].__setitem__(0, 1),
    ],
)
def test_numpys_errors(function):
    assert_same_error(function, numbered(3, 3))


@pytest.mark.parametrize(
    "view",
    [lambda y: y, lambda y: y.T[::-1, 1:], lambda y: y.reshape(5, 20), lambda y: y.T[None][0]],
)
@pytest.mark.parametrize("traced", [False, True])
def test_an_element_costs_one_primitive_on_the_base(view, traced):
    def function(x, i):
        y = view(x.copy())
        y[i if traced else 1][2] = y[3, i if traced else 4]
        return y[0, 0]

    x = numbered(10, 10)
    assert_same_result(function, x, 1)
    on_base = [
        equation.primitive.name
        for equation in record(function, x, 1).equations
        if any(value.size > 1 for value in (*equation.operands, *equation.outputs))
    ]
    assert on_base == (
        ["gather", "scatter", "window"] if traced else ["window", "update", "window"]
    )


def test_only_a_traced_index_is_checked_at_run_time():
    assert primitives_of(lambda x: x[[0, -1]], numbered(3)) == ["gather"]
    assert primitives_of(lambda x, i: x[i], numbered(3), [0, -1]).count("check") == 1


def test_a_traced_mask_needs_its_value():
    x = numbered(2, 3)
    assert_same_result(lambda x: (x[x > 2], *np.where(x > 2)), x, known=True)
    with pytest.raises(TracingError, match=r"np\.where"):
        traced_call(lambda x: x[x > 2], x)
