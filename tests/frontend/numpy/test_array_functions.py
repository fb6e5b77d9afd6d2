import itertools

import numpy as np
import pytest
from against_numpy import (
    assert_same_error,
    assert_same_outcome,
    assert_same_result,
    numbered,
    primitives_of,
    record,
)

from funcgrad.frontend.tracer import supported_functions

REDUCTIONS = ["sum", "prod", "mean", "max", "min", "var", "std", "any", "all", "argmax", "argmin"]
DTYPES = [np.float64, np.float32, np.int32, np.uint8, bool]
MASK = np.array([True, False, True, True])


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(name):
    shapes, axes = [(2, 3, 2), (0, 2), ()], [None, 0, -1, (0, 2), (), 3, (0, 0)]
    for shape, axis, keepdims, dtype in itertools.product(shapes, axes, (False, True), DTYPES):
        if shape or axis is None:
            x = (numbered(*shape) % 4).astype(dtype)
            assert_same_outcome(lambda x: getattr(x, name)(axis, keepdims=keepdims), x)  # noqa: B023


@pytest.mark.parametrize("function", [np.argmax, np.argmin, np.max, np.min])
def test_extremes_with_ties_and_nan(function):
    x = np.array([[1, 3, 3, 1], [0, np.nan, 9, np.nan], [-np.inf] * 4])
    assert_same_result(lambda x: function(x, axis=1), x)


CALLS = [
    lambda x: np.sum(x, 0, np.float32, None, True, 2, MASK),
    lambda x: np.sum(x, out=np.zeros((), like=x[0].astype(float)), dtype=float),
    lambda x: np.sum(x > 3, dtype=bool),
    lambda x: np.prod(x, 1, where=x > 5),
    lambda x: np.max(x, 0, where=x > 5, initial=-1),
    lambda x: np.min(x[:0], initial=4),
    lambda x: np.all(x > 2, where=MASK),
    lambda x: np.mean(x, 1, where=x > 2),
    lambda x: np.mean(x, dtype=int),
    lambda x: (np.var(x, 1, ddof=1), np.std(x, 0, correction=2), np.var(x, ddof=20)),
    lambda x: np.std(x, 1, np.float32, where=MASK, keepdims=True),
    lambda x: np.var(x, 1, mean=x.mean(1, keepdims=True)),
    lambda x: (x.cumsum(), np.cumsum(x, -1), np.cumprod(x, 0), np.cumsum(x > 3), x[0, 0].cumsum()),
    lambda x: (np.add.reduce(x), np.maximum.accumulate(x, 1), np.logical_or.reduce(x > 9, axis=1)),
    lambda x: (x.reshape(2, -1), x.reshape((4, 3), order="F"), np.reshape(x, -1), x.T.flatten()),
    lambda x: (x.ravel("F"), x.T, x.mT, x.transpose(), x.transpose(1, 0), x.swapaxes(0, -1)),
    lambda x: np.moveaxis(x.reshape(2, 3, 2), [0, 1], [-1, 0]),
    lambda x: (np.expand_dims(x, (0, -1)), x[None, :1].squeeze(), np.squeeze(x[:1], 0)),
    lambda x: (np.broadcast_to(x[:, :1], (2, 3, 5)), *np.broadcast_arrays(x[0], x[:, :1], 2)),
    lambda x: (np.atleast_1d(x[0, 0]), *np.atleast_2d(x[0], 1), np.atleast_3d(x)),
    lambda x: (np.flip(x), np.flip(x, 1), x.diagonal(1), np.diagonal(x, -1, 1, 0), x.trace()),
    lambda x: (x.diagonal(9), x.reshape(2, 3, 2).diagonal(0, 0, 2)),
    lambda x: (np.stack([x, 2 * x], -1), np.stack(x), np.stack([x[0, 0], 1.5])),
    lambda x: (np.concatenate([x, np.ones((1, 4), np.float32)]), np.concatenate([x, x[0]], None)),
    lambda x: np.concatenate([x[0], [x[1, 1], 2], x[0, :0]], dtype=float),
    lambda x: (np.vstack([x, x[0]]), np.hstack([x[0], 1]), np.hstack([x, x]), np.dstack([x, x])),
    lambda x: (np.column_stack([x, x[:, 0]]), np.append(x, 1), np.append(x, x, 1)),
    lambda x: (*np.split(x, 2, 1), *np.array_split(x, 3, -1), *np.split(x, [1, 5]), *np.unstack(x)),
    lambda x: (np.roll(x, 5), np.roll(x, -1, 1), np.roll(x, (1, 2), (0, 1)), np.roll(x[:0], 1, 0)),
    lambda x: (np.roll(x, 4, 1), np.roll(x, (1, 2), 1), np.roll(x, x.argmax(), 1)),
    lambda x: (np.take(x, [0, -1]), x.take([[1], [2]], 1), np.take(x, 2, axis=0)),
    lambda x: (x @ x.T, x[0] @ x.T, x @ x[0], x[0] @ x[1], np.ones((2, 3)) @ x, x[:, :0] @ x.T[:0]),
    lambda x: (x.reshape(3, 1, 2, 2) @ x.reshape(2, 2, 3), x.reshape(2, 3, 2) @ [1, 2]),
    lambda x: ((x > 5) @ (x.T > 8), x[:, :1] @ x[:1]),
    lambda x: (x.dot(x.T), np.dot(x, 2.0), np.dot(x.reshape(2, 3, 2), x.reshape(3, 2, 2))),
    lambda x: (np.inner(x, x), np.outer(x, x[0]), np.vdot(x, x), np.vecdot(x, x[0])),
    lambda x: (np.tensordot(x, x), np.tensordot(x, x, 0), np.tensordot(x, x.T, ([1, 0], [0, 1]))),
    lambda x: np.einsum(x, [0, ...], x, [1, ...], [..., 1, 0]),
    lambda x: np.einsum("ij,kj,kl", x, x, x, optimize=["einsum_path", (1, 2), (0, 1)]),
    lambda x: (x.astype(np.float32), x.astype(">f8").astype(int), x.astype(bool), x.copy()),
    lambda x: (np.zeros_like(x), np.ones_like(x, bool, shape=2), np.full_like(x, x[0, 0] / 2)),
    lambda x: (np.zeros(2, like=x), np.full((2, 4), x[0], like=x), np.eye(2, like=x)),
    lambda x: (np.arange(3, like=x), np.array([[x[0, 0], 1], [2, x[1, 1]]], like=x)),
    lambda x: (np.asarray(x, float, like=x), np.array(x, ndmin=3, like=x)),
    lambda x: np.ascontiguousarray(x.T, like=x),
    lambda x: (len(x), np.ndim(x), np.size(x, 1), x.nbytes, *np.shape(x), *x, sum(x[0])),
    lambda x: x.astype(np.result_type(x, 1.0)),
]


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
@pytest.mark.parametrize("function", CALLS)
def test_calls(function, dtype):
    assert_same_result(function, numbered(3, 4, dtype=dtype))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(5),
        lambda x: x.transpose(0, 0),
        lambda x: x.swapaxes(0, 2),
        lambda x: x.squeeze(0),
        lambda x: x.T.reshape(-1, copy=False),
        lambda x: np.broadcast_to(x, (4,)),
        lambda x: np.max(x, where=MASK),
        lambda x: np.stack([x, x.T]),
        lambda x: np.concatenate([x, x.T]),
        lambda x: np.concatenate([x, x], 2),
        lambda x: np.concatenate([x, x], dtype=int),
        lambda x: np.concatenate([x[0, 0], x[0, 0]]),
        lambda x: np.split(x, 2),
        lambda x: x @ x,
        lambda x: x @ 2,
        lambda x: x[:, :1] @ x,
        lambda x: x.reshape(3, 2, 2) @ x.reshape(2, 2, 3),
        lambda x: np.dot(x, x),
        lambda x: np.einsum("ii", x),
        lambda x: np.einsum("ij,ji", x, x),
        lambda x: np.einsum("ijk", x),
        lambda x: np.einsum("ij->k", x),
        lambda x: np.einsum("ij,jk", x),
        lambda x: x.astype(int, casting="safe"),
        lambda x: np.zeros(-1, like=x),
        lambda x: len(x[0, 0]),
        lambda x: list(x[0, 0]),
        lambda x: bool(x),
        lambda x: range(x[0, 0]),
    ],
)
def test_numpys_errors(function):
    assert_same_error(function, numbered(3, 4))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("ii->i", [(3, 3)]),
        ("ba", [(2, 3)]),
        ("iji->j", [(2, 3, 2)]),
        ("i...->...", [(2, 3, 4)]),
        ("i,j", [(2,), (3,)]),
        (",i->i", [(), (3,)]),
        ("ij,ij->ij", [(2, 1), (1, 3)]),
        ("ij,jk->k", [(2, 1), (3, 4)]),
        ("ij,kl->", [(2, 3), (3, 4)]),
        ("Ba, aA", [(2, 3), (3, 4)]),
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...i,i", [(2, 3, 2), (2,)]),
        ("ij,ij,ij->j", [(2, 3)] * 3),
        ("bi,ij,bj->b", [(4, 2), (2, 3), (4, 3)]),
        ("ab,bc,cd,de,ef,fa", [(2, 2)] * 6),
    ],
)
def test_einsum(subscripts, shapes):
    for dtype in (np.float64, np.int32, bool):
        arrays = [(numbered(*shape) % 5).astype(dtype) for shape in shapes]
        assert_same_result(lambda *arrays: np.einsum(subscripts, *arrays), *arrays)


def test_einsum_contracts_in_a_cheap_order():
    square = numbered(9, 9)
    program = record(lambda *xs: np.einsum("ij,jk,k", *xs), square, square, square[0])
    assert [equation.outputs[0].shape for equation in program.equations] == [(9,), (9,)]


def test_roll_is_two_windows():
    assert primitives_of(lambda x: np.roll(x, 2), numbered(5)) == ["window"] * 2 + ["concatenate"]


def test_the_registry_lists_numpys_names():
    names = {"numpy.sum", "numpy.sin", "numpy.add.at", "numpy.ndarray.flatten"}
    assert names <= set(supported_functions())
