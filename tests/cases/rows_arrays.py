"""Shapes, joining, indexing, assignment and making arrays."""

import numpy as np
from case_table import case, index, mask, real, signed

from funcgrad.frontend.tracer.overrides import dispatch


def assigned(x, key, y):
    x = x.copy()
    x[key] = y
    return x


def added_through_a_view(x, y):
    x = np.copy(x)
    x.T[1:3][:, ::-2] += y
    return x


def overwritten(x, y, where):
    first, second = np.empty_like(x), np.empty(x.shape, x.dtype, like=x)
    first.fill(y[0])
    second[...] = x
    np.copyto(second, y, where=where)
    return first, second


case(lambda x: (np.reshape(x, (3, -1)), x.reshape(6, 2, order="F")), real(2, 6))
case(lambda x: (np.ravel(x), x.T.flatten()), real(17, 2))
case(lambda x: (np.transpose(x, (2, 0, 1)), x.transpose(), np.swapaxes(x, 0, 1)), real(2, 3, 4))
case(lambda x: (np.moveaxis(x, 0, -1), np.matrix_transpose(x)), real(2, 3, 4))
case(np.linalg.matrix_transpose, real(2, 17))
case(lambda x: (np.expand_dims(x, 1), np.squeeze(x)), real(2, 1, 3))
case(lambda x: (np.atleast_1d(x), np.atleast_2d(x), np.atleast_3d(x)), real())
case(lambda x: (np.broadcast_to(x, (2, 3, 4)), np.broadcast_to(x, (0, 3, 1))), real(3, 1))
case(np.broadcast_arrays, real(3, 1), real(4))
case(lambda x: (np.flip(x), np.roll(x, 2, 1), np.roll(x, -1)), real(2, 17))
case(lambda x: (np.diagonal(x, 1), np.trace(x)), real(3, 4))
case(lambda x: x * np.ndim(x) * np.size(x) / np.shape(x)[0], real(3))
case(lambda x: (x * np.isrealobj(x) + np.iscomplexobj(x)).astype(np.result_type(x, 1)), real(3))

case(lambda x, y: np.concatenate([x, y, x], 1), real(2, 1), real(2, 17))
case(lambda x, y: (np.stack([x, y], -1), np.append(x, y)), real(2, 3), real(2, 3))
case(lambda *xs: (np.hstack(xs), np.vstack(xs), np.dstack(xs)), real(3), real(3))
case(lambda *xs: np.column_stack(xs), real(3), real(3, 2))
case(lambda x: (np.split(x, 2), np.array_split(x, 2, 1), np.unstack(x)), real(4, 3))

case(lambda x: (x[::-2, 1:3], x[2:2], x[1], x[..., None, -1]), real(4, 3))
case(lambda x, i: x[i], real(3), index(low=-3, below=3))
case(lambda x, i: x[:, i], real(2, 3), index(2, 3, below=3))
case(lambda x, i, j: x[i, :, j], real(3, 2, 3), index(17, below=3), index(17, below=3))
case(lambda x, i: np.take(x, i, 1), real(2, 4), index(3, below=4))
case(lambda x: x[np.array([True, False, True])], real(3, 2))
case(lambda x, y: assigned(x, np.s_[::-2, 1:3], y), real(4, 3), real(2, 2))
case(lambda x, y: assigned(x, np.s_[1:-1], y), real(19), real(17))
case(lambda x, i, y: assigned(x, np.s_[:, i], y), real(2, 3), index(5, below=2), real(2, 5))
case(lambda x, i, y: assigned(x, np.s_[:, i], y), real(2, 20), index(3, below=2), real(2, 3))
case(assigned, real(3, 2), index(below=3), real(2))
case(assigned, real(5), mask(5), real())
case(added_through_a_view, real(4, 3), real(2, 2))
case(overwritten, real(2, 3), real(3), mask(3))

case(
    lambda x: [dispatch(f, x) for f in (np.zeros_like, np.ones_like, np.empty_like)],
    real(3),
    plain=lambda x: [0 * x, 0 * x + 1, 0 * x],  # only code that is not rewritten comes to these
)
case(lambda x: (np.zeros_like(x), np.ones_like(x), np.full_like(x, x[0])), real(3))
case(lambda x: (np.zeros(3, like=x), np.ones(3, like=x), np.full(3, x[0], like=x)), real(3))
case(lambda x: (x * np.eye(3, k=1, like=x), x * np.identity(3, like=x)), real(3))
case(lambda x: (x * np.tri(3, like=x), x * np.arange(3, like=x)), real(3))
case(lambda x: np.array([[x[0], 1], [x[2], x[1]]], like=x), signed(3))
case(lambda x: (np.asarray(x, like=x), np.asanyarray(x, like=x)), real(3))
case(lambda x: np.ascontiguousarray(x.T, like=x), real(3, 2))
