"""scipy.spatial's distances and rotations, against SciPy and its differences."""

import numpy as np
import pytest
from against_scipy import (
    POINT,
    assert_close,
    assert_every_transform,
    assert_first_order,
    differences,
    flat,
    largest_array,
)
from numpy.testing import assert_allclose
from scipy.spatial import distance
from scipy.spatial.transform import Rotation, Slerp

import funcgrad as fg

A, B = np.random.default_rng(0).random((2, 6, 3)) + 0.1
TURNS = Rotation.from_rotvec(4 * A - 2)
WEIGHTED = (
    "braycurtis canberra chebyshev cityblock correlation cosine euclidean sqeuclidean".split()
)


@pytest.mark.parametrize(
    "name", [*WEIGHTED, "minkowski", "jensenshannon", "mahalanobis", "seuclidean"]
)
def test_metrics(name):
    def f(p):
        a, options = A + 0.1 * p[0] * B, {"p": 2 * p[1]} if name == "minkowski" else {}
        found = [distance.cdist(a, B[:4], name, **options), distance.pdist(a, name, **options)]
        if name in (*WEIGHTED, "minkowski"):
            found.append(distance.cdist(A, a[::-1], name, w=B[0] * p[1]))
            found.append(getattr(distance, name)(a[0], B[1], w=B[0]))
        return flat(*found)

    assert_first_order(f, tolerance=1e-7)


def test_own_metrics_square_forms_and_coincident_points():
    def f(p):
        own = distance.pdist(A * p[0], lambda u, v: np.sum(u * v) * p[1])
        return flat(
            distance.squareform(own), distance.squareform(distance.cdist(A * p[0], A * p[0]))
        )

    assert_first_order(f)


def test_long_vectors_are_compared_in_blocks():
    x = np.random.default_rng(0).normal(size=(110, 400))

    def f(p):
        return distance.cdist(x * p[0], x + p[1]).sum() + distance.pdist(x * p[1]).sum()

    assert largest_array(f, POINT) <= 2**20
    assert_allclose(fg.vjp(f, POINT)[0], f(POINT))


def test_means_and_alignments():
    def f(p):
        mean = Rotation.from_rotvec(A * p[0]).mean(B[:, 0] ** p[1])
        turn, misfit = Rotation.align_vectors(A - p[0] * B**2, B, A[:, 0] ** p[1])
        of_axes = Rotation.align_vectors(np.eye(3) + (p[0] - 0.7) * A[:3], np.eye(3))[0]
        return flat(mean.as_matrix(), turn.as_quat(), misfit, of_axes.as_rotvec())

    assert_first_order(f, tolerance=1e-7)


def test_forms_and_methods_of_rotations():
    keys = Slerp([0, 1, 3], TURNS[:3])

    def f(p):
        own, v = Rotation.from_rotvec(A * p[0] - B * p[1]), B * p[0]
        made = [
            Rotation.from_quat(np.c_[v, A[:, 0]], scalar_first=True),
            Rotation.from_matrix((own * TURNS).as_matrix() + 0.1 * p[1] * A[:3]),
            Rotation.from_euler("ZXY", 100 * v, degrees=True).inv(),
            Rotation.from_euler("y", p[0]) * Rotation.from_mrp(v),
            Rotation.concatenate([TURNS * own, own[1] ** -1]),
            keys(p) * Slerp([0, p[1], 3], own[:3])(2.0),
        ]
        assert all(isinstance(each, Rotation) for each in made)
        forms = made[1].as_rotvec(), made[1].as_mrp(), made[2].as_quat(True), own.magnitude()
        moved = TURNS.apply(v), own[0].apply(v, inverse=True), own.apply([1, 0, 0])
        return flat(*(each.as_quat() for each in made), *forms, *moved)

    assert_first_order(f, tolerance=1e-7)


@pytest.mark.parametrize("sequence", ["xyz", "zxz", "ZYX", "YXY"])
def test_euler_angles(sequence):
    assert_first_order(lambda p: (TURNS * Rotation.from_rotvec([*p, 0])).as_euler(sequence))
    middles = [0, np.pi] if sequence[0] == sequence[2] else [np.pi / 2, -np.pi / 2]
    locked = Rotation.from_euler(sequence, [[0.3, x, 0.5] for x in middles])
    with pytest.warns(UserWarning, match="Gimbal lock"):
        found = fg.vjp(lambda q: Rotation(q).as_euler(sequence), locked.as_quat())[0]
    with pytest.warns(UserWarning, match="Gimbal lock"):
        assert_allclose(found, locked.as_euler(sequence), atol=1e-12)


def test_every_transform_at_the_identity():
    def f(p):
        turn = Rotation.from_rotvec([*(p - POINT), 0])
        return turn.apply(A[0]) @ B[0] + np.sum(np.sin(turn.as_rotvec() + 1))

    assert_every_transform(f)


def test_a_python_loop_carries_a_rotation():
    def attitude(p):
        total = Rotation.identity()
        for k in range(200):
            total = total * Rotation.from_rotvec(0.01 * np.array([p[0], p[1] * np.sin(k), 1]))
        return total

    assert str(fg.trace(attitude)(POINT)).count("\n") < 1000
    found = fg.jit(attitude)(POINT)
    assert type(found) is Rotation
    assert found.approx_equal(attitude(POINT))


def test_what_is_lacking_is_refused_by_name():
    for name, f in {
        "hamming": lambda p: distance.cdist(A * p, B, "hamming"),
        "Rotation.reduce": lambda p: Rotation.from_rotvec(A * p).reduce(TURNS),
        "align_vectors": lambda p: Rotation.align_vectors(A[0] * p, B[0]),
    }.items():
        with pytest.raises(fg.TracingError, match=name):
            fg.grad(f)(0.5)


@pytest.mark.parametrize("power", [np.inf, 3.0])
def test_a_traced_power_of_minkowskis_distance_may_be_infinite(power):
    def f(a, p):
        return distance.cdist(a, B, "minkowski", p=p)

    assert_allclose(fg.jit(f)(A, power), f(A, power))


def test_the_mean_of_equal_rotations():
    def f(p):
        turns = Rotation.from_rotvec(
            np.outer([1, 2], [p[0], p[1], p[0] + p[1]]) + np.eye(2, 3) * p[0]
        )
        return np.sum(turns.mean().as_matrix() * np.arange(9).reshape(3, 3))

    curvature = differences(lambda q: differences(f, q), np.zeros(2))
    assert_close(fg.hessian(f)(np.zeros(2)), curvature, 1e-6)
