"""Unit quaternions along a last axis, with the scalar last, and other forms of a rotation.

Each formula is smooth at the identity, where fits start: near it, a series in the squared angle
replaces what would divide by the angle.
"""

from __future__ import annotations

import math

import numpy as np

from ...frontend.numpy.support import Array, folded, frozen, pick, positions, require
from ...frontend.staging.implicit import solved
from ...primitives.special.table import polynomial
from ...solvers.support import solve, undefined_unless, warn_unless

_LOCKED = 1e-7  # radians from gimbal lock, as SciPy has it
_TIED = 1e-13  # a gap between eigenvalues, as a share of the larger, that rounding may make
_POLAR_STEPS = 9  # enough for any matrix that is regular in float64


def joined(vector: Array, scalar: Array) -> Array:
    return np.concatenate([vector, scalar], axis=-1)


def _squared(x: Array) -> Array:
    return np.sum(x * x, axis=-1, keepdims=True)


def normalised(q: Array) -> Array:
    return q / np.sqrt(_squared(q))


def product(a: Array, b: Array) -> Array:
    (u, s), (v, t) = ((q[..., :3], q[..., 3:]) for q in (a, b))
    return joined(s * v + t * u + np.cross(u, v), s * t - np.sum(u * v, axis=-1, keepdims=True))


def canonical(q: Array) -> Array:
    """Of `q` and `-q`, the one whose first part that is not zero is positive, scalar first."""
    parts = np.roll(frozen(q), 1, axis=-1)
    return np.where(pick(parts, np.argmax(parts != 0, axis=-1, keepdims=True)) < 0, -q, q)


def from_rotvec(v: Array) -> Array:
    square = _squared(v) / 4
    is_small = frozen(square) < 0.01
    half = np.sqrt(np.where(is_small, 1, square))
    cos, sinc = ([(-1) ** k / math.factorial(2 * k + odd) for k in range(7)] for odd in (0, 1))
    scale = np.where(is_small, polynomial(square, sinc), np.sin(half) / half)
    return joined(v * scale / 2, np.where(is_small, polynomial(square, cos), np.cos(half)))


def to_rotvec(q: Array) -> Array:
    q = canonical(q)
    v, w = q[..., :3], q[..., 3:]
    is_small = frozen(_squared(v)) < 1e-3
    sine, cosine = np.sqrt(np.where(is_small, 1, _squared(v))), np.where(is_small, w, 1)
    arctan = polynomial(_squared(v / cosine), [(-1) ** k / (2 * k + 1) for k in range(8)])
    return 2 * v * np.where(is_small, arctan / cosine, np.arctan2(sine, w) / sine)


def to_matrix(q: Array) -> Array:
    x, y, z, w = np.moveaxis(q, -1, 0)
    rows = [
        [w * w + x * x - y * y - z * z, 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), w * w - x * x + y * y - z * z, 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), w * w - x * x - y * y + z * z],
    ]
    return np.stack([np.stack(row, axis=-1) for row in rows], axis=-2)


def _cofactors(m: Array) -> tuple[Array, Array]:
    """And the determinant."""
    cofactors = np.cross(np.roll(m, -1, axis=-2), np.roll(m, 1, axis=-2))
    return cofactors, np.sum(cofactors[..., :1, :] * m[..., :1, :], axis=-1, keepdims=True)


def nearest_orthogonal(m: Array) -> Array:
    """By Newton's iteration. An SVD has no derivative where its values tie, as a rotation's do."""

    def step(m: Array, _: Array) -> Array:
        cofactors, volume = _cofactors(m)
        scale = np.cbrt(volume)
        return (m / scale + cofactors / scale**2) / 2

    message = "Non-positive determinant (left-handed or null coordinate frame) in rotation matrix."
    require(~(_cofactors(frozen(m))[1] <= 0), ValueError, message)
    return folded(step, m, positions((_POLAR_STEPS,)))


def outer_square(m: Array) -> Array:
    """`4 q qᵀ`, which is linear in the rotation matrix."""
    transposed, trace = np.swapaxes(m, -1, -2), np.trace(m, axis1=-2, axis2=-1)[..., None]
    axial = (m - transposed)[..., [2, 0, 1], [1, 2, 0]]
    upper = joined(m + transposed + (1 - trace[..., None]) * np.eye(3), axial[..., None])
    return np.concatenate([upper, joined(axial, 1 + trace)[..., None, :]], axis=-2)


def leading_eigenvector(matrix: Array) -> Array:
    """Of a symmetric matrix. Unlike those of `eigh`, no derivative minds if other values tie."""

    def find(a: Array) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(a)
        return vectors[:, -1], values[-1] - values[-2] > _TIED * values[-1]

    def turn(found: tuple[Array, Array], a: Array, moved: Array) -> Array:
        v, is_simple = found
        image, regular = moved @ v, (v @ a @ v) * (np.eye(4) + np.outer(v, v)) - a
        return undefined_unless(is_simple, solve(regular, image - v * (v @ image)), a, moved)

    return solved("eigh", find, turn, matrix)[0]


def from_matrix(m: Array) -> Array:
    """From that row of `4 q qᵀ` whose diagonal element is largest."""
    outer, trace = outer_square(m), np.trace(m, axis1=-2, axis2=-1)[..., None]
    sizes = frozen(joined(np.diagonal(m, axis1=-2, axis2=-1), trace))
    best = np.argmax(sizes, axis=-1, keepdims=True)[..., None]
    return normalised(np.take_along_axis(outer, best, axis=-2)[..., 0, :])


def from_euler(sequence: str, angles: Array) -> Array:
    total = None
    for k, name in enumerate(sequence.lower()):
        half = angles[..., k, None] / 2
        q = joined(np.sin(half) * np.eye(3)["xyz".index(name)], np.cos(half))
        total = (
            q if total is None else product(q, total) if sequence.islower() else product(total, q)
        )
    return total


def to_euler(sequence: str, q: Array, *, warns: bool) -> Array:
    """By the method of Bernardes and Viollet (2022). In gimbal lock the third angle is zero."""
    order = 1 if sequence.islower() else -1  # turning axes are fixed ones, in reverse
    i, j, last = map("xyz".index, sequence.lower()[::order])
    k = 3 - i - j
    parity = (i - j) * (j - k) * (k - i) // 2
    a, b, c, d = q[..., 3], q[..., i], q[..., j], q[..., k] * parity
    if last != i:
        a, b, c, d = a - c, b + d, c + a, d - b
    tilt = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    is_flat, is_flipped = frozen(tilt) <= _LOCKED, frozen(tilt) >= np.pi - _LOCKED
    mean, half_gap = np.arctan2(b, a), np.arctan2(d, c)
    mean, half_gap = (
        np.where(is_flipped, -order * half_gap, mean),
        np.where(is_flat, -order * mean, half_gap),
    )
    first, third = mean - half_gap, mean + half_gap
    if last != i:
        tilt, third = tilt - np.pi / 2, third * parity
    angles = np.stack([first, tilt, third][::order], axis=-1)
    angles = angles - 2 * np.pi * np.where(abs(frozen(angles)) > np.pi, np.sign(frozen(angles)), 0)
    if not warns:
        return angles
    message = "Gimbal lock detected. The third angle is set to zero."
    return warn_unless(~np.any(is_flat | is_flipped), angles, UserWarning, message)
