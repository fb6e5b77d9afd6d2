"""`Rotation` and `Slerp`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from scipy.spatial import transform

from ...frontend.numpy.support import Array, finished, frozen, owned, require, standard
from ...frontend.tracer.errors import refusal, require_default
from ...frontend.tracer.overrides import overrides
from ...ir import TracingError
from .._objects import TracedObject, as_stand_in, stands_for
from .._special_ufuncs import as_dtype
from .._splines import at, interval
from . import quaternions as qs

_ORTHOGONALISES = transform.Rotation.from_matrix(2 * np.eye(3)[[1, 2, 0]]).magnitude() > 2.09
"""Whether `from_matrix` sees a third of a turn in a stretched one, as SciPy 1.15.0 does not."""


def _ending_in(shape: tuple[int, ...], value: Any, name: str) -> Array:
    x = owned(as_dtype(value, float))
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"Expected `{name}` to have a shape that ends in {shape}, got {x.shape}.")
    return x


class Rotation(TracedObject):
    _quaternion: Array

    kind: ClassVar[Any] = transform.Rotation

    def _plain(self) -> Any:
        return self.kind(self._quaternion, normalize=False)

    @property
    def single(self) -> bool:
        return not self.shape

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._quaternion.shape[:-1])

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Rotation]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, indexer: Any) -> Rotation:
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        key = indexer if isinstance(indexer, tuple) else (indexer,)
        return Rotation(owned(self._quaternion[(*key, slice(None))]))

    def __setitem__(self, indexer: Any, value: Any) -> None:
        raise refusal("a Rotation with traced values cannot be assigned to. Use concatenate.")

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, transform.Rotation):
            return NotImplemented
        return Rotation(qs.normalised(qs.product(self._quaternion, owned(other.as_quat()))))

    def __pow__(self, n: Any) -> Rotation:
        n, q = owned(n).reshape(()), frozen(self._quaternion)
        found = qs.from_rotvec(self.as_rotvec() * n)
        # At the powers 1 and -1, SciPy keeps the quaternion's sign.
        is_turned = (abs(frozen(n)) == 1) & np.any(qs.canonical(q) != q, axis=-1, keepdims=True)
        return Rotation(np.where(is_turned, -found, found))

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Array:
        q = qs.canonical(self._quaternion) if canonical else self._quaternion
        return owned(np.roll(q, 1, axis=-1) if scalar_first else q)

    def as_matrix(self) -> Array:
        return qs.to_matrix(self._quaternion)

    def as_rotvec(self, degrees: bool = False) -> Array:
        v = qs.to_rotvec(self._quaternion)
        return np.rad2deg(v) if degrees else v

    def as_mrp(self) -> Array:
        q = np.where(frozen(self._quaternion)[..., 3:] < 0, -self._quaternion, self._quaternion)
        return q[..., :3] / (1 + q[..., 3:])

    def as_euler(
        self, seq: Any, degrees: bool = False, *, suppress_warnings: bool = False
    ) -> Array:
        self.kind.from_quat([1, 2, 3, 5]).as_euler(seq)  # for its errors
        angles = qs.to_euler(seq, self._quaternion, warns=not suppress_warnings)
        return np.rad2deg(angles) if degrees else angles

    def apply(self, vectors: Any, inverse: bool = False) -> Array:
        matrix, v = self.as_matrix(), _ending_in((3,), vectors, "vectors")
        return np.einsum("...ji,...j->...i" if inverse else "...ij,...j->...i", matrix, v)

    def inv(self) -> Rotation:
        return Rotation(self._quaternion * np.array([-1, -1, -1, 1]))

    def magnitude(self) -> Array:
        return finished(np.linalg.norm(self.as_rotvec(), axis=-1))

    def mean(self, weights: Any = None, axis: Any = None) -> Rotation:
        require_default("Rotation.mean's axis", axis, None)
        q = self._quaternion.reshape(-1, 4)
        weighted = _weights(weights, self.shape).reshape(-1, 1) * q
        return Rotation(qs.leading_eigenvector(weighted.T @ q))


def _weights(weights: Any, shape: tuple[int, ...]) -> Array:
    w = np.broadcast_to(owned(as_dtype(1 if weights is None else weights, float)), shape)
    require(~(w < 0), ValueError, "`weights` must be non-negative.")
    return w


@stands_for(Rotation, transform.Rotation)
def _from_scipy(given: Any) -> Rotation:
    return Rotation(owned(given.as_quat()))


@overrides(transform.Rotation)
def rotation(
    quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
) -> Rotation:
    q = _ending_in((4,), quat, "quat")
    if normalize:
        require(np.any(standard(q) != 0, axis=-1), ValueError, "Found zero norm quaternions.")
        q = qs.normalised(q)
    return Rotation(np.roll(q, -1, axis=-1) if scalar_first else q)


@overrides(transform.Rotation.from_quat)
def from_quat(quat: Any, *, scalar_first: bool = False) -> Rotation:
    return rotation(quat, scalar_first=scalar_first)


@overrides(transform.Rotation.from_rotvec)
def from_rotvec(rotvec: Any, degrees: bool = False) -> Rotation:
    v = _ending_in((3,), rotvec, "rotvec")
    return Rotation(qs.from_rotvec(np.deg2rad(v) if degrees else v))


@overrides(transform.Rotation.from_matrix)
def from_matrix(matrix: Any, *, assume_valid: bool = False) -> Rotation:
    m = _ending_in((3, 3), matrix, "matrix")
    return Rotation(
        qs.from_matrix(m if assume_valid or not _ORTHOGONALISES else qs.nearest_orthogonal(m))
    )


@overrides(transform.Rotation.from_mrp)
def from_mrp(mrp: Any) -> Rotation:
    v = _ending_in((3,), mrp, "mrp")
    square = np.sum(v * v, axis=-1, keepdims=True)
    return Rotation(qs.joined(2 * v, 1 - square) / (1 + square))


@overrides(transform.Rotation.from_euler)
def from_euler(seq: str, angles: Any, degrees: bool = False) -> Rotation:
    x = as_dtype(angles, float)
    # SciPy's versions read the shape for a single axis differently.
    shape = transform.Rotation.from_euler(seq, np.zeros(x.shape)).as_quat().shape[:-1]
    return Rotation(qs.from_euler(seq, (np.deg2rad(x) if degrees else x).reshape(*shape, len(seq))))


@overrides(transform.Rotation.concatenate)
def concatenate(rotations: Any) -> Rotation:
    if isinstance(rotations, Rotation):
        return rotations
    if not all(isinstance(each, transform.Rotation) for each in rotations):
        raise TypeError("input must contain Rotation objects only")
    return Rotation(np.concatenate([np.atleast_2d(each.as_quat()) for each in rotations]))


@overrides(transform.Rotation.align_vectors)
def align_vectors(
    a: Any, b: Any, weights: Any = None, return_sensitivity: bool = False
) -> tuple[Rotation, Array]:
    """By Davenport's method, whose one eigenvector has a derivative where singular values tie."""
    require_default("Rotation.align_vectors' return_sensitivity", bool(return_sensitivity), False)
    a, b = (np.atleast_2d(_ending_in((3,), x, name)) for x, name in ((a, "a"), (b, "b")))
    if a.ndim != 2 or a.shape != b.shape:
        raise ValueError(f"Expected `a` and `b` of one shape (N, 3), got {a.shape} and {b.shape}.")
    w = _weights(weights, (len(a),))
    message = "Rotation.align_vectors needs two or more traced vectors, with finite weights."
    if len(a) < 2:
        raise refusal(message)
    require(~np.isinf(w), TracingError, message)
    moments = (w[:, None] * a).T @ b
    best = qs.leading_eigenvector(qs.outer_square(moments / np.abs(frozen(moments)).max()))
    found = Rotation(qs.from_matrix(qs.to_matrix(best)))  # for SciPy's sign
    return found, finished(np.sqrt(w @ np.sum((a - found.apply(b)) ** 2, axis=1)))


class Slerp(TracedObject):
    times: Array
    rotations: Any  # at the start of each interval
    rotvecs: Array

    kind = transform.Slerp

    def _plain(self) -> Any:
        last = self.rotations[-1] * transform.Rotation.from_rotvec(self.rotvecs[-1])
        return self.kind(self.times, transform.Rotation.concatenate([self.rotations, last]))

    def __call__(self, times: Any) -> Rotation:
        if (t := owned(times)).ndim > 1:
            raise ValueError("`times` must be at most 1-dimensional.")
        is_inside = (t >= self.times[0]) & (t <= self.times[-1])
        require(is_inside, ValueError, "Interpolation times must be within the range of `times`.")
        piece = interval(self.times, t, "left")
        start, stop = at(self.times, piece), at(self.times, piece + 1)
        turn = at(self.rotvecs, piece) * ((t - start) / (stop - start))[..., None]
        found: Rotation = self.rotations[piece] * from_rotvec(turn)
        return found


@stands_for(Slerp, transform.Slerp)
def _slerp_from_scipy(given: Any) -> Slerp:
    return Slerp(owned(given.times), as_stand_in(given.rotations), owned(given.rotvecs))


@overrides(transform.Slerp)
def slerp(times: Any, rotations: Any) -> Slerp:
    if not isinstance(rotations, transform.Rotation):
        raise TypeError("`rotations` must be a `Rotation` instance.")
    t, keys = owned(times), _from_scipy(rotations)
    if t.ndim != 1 or t.shape != keys.shape or len(t) < 2:
        raise ValueError(f"Expected a rotation for each of two or more times, not {keys.shape}.")
    require(t[1:] > t[:-1], ValueError, "Times must be in strictly increasing order.")
    return Slerp(t, keys[:-1], (keys[:-1].inv() * keys[1:]).as_rotvec())
