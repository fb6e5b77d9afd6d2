"""Code with no autodiff in mind, against its plain call and its finite differences."""

import copy
import functools
import itertools
import math
import numbers
import operator
from dataclasses import dataclass
from math import sin

import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
from numpy.testing import assert_allclose

import funcgrad as fg

X = np.array([0.3, 0.7, 1.1])
DATA = np.array([[2.0, 1.0, 0.5], [1.0, 3.0, 0.25], [0.5, 0.25, 4.0]])
TABLE = [1.5, 2.5, 4]
CASES = []


def case(function):
    CASES.append(pytest.param(function, id=getattr(function, "__name__", type(function).__name__)))
    return function


def rotation(angle):
    c, s = math.cos(angle), sin(angle)
    return np.array([[c, -s], [s, c]])


@case
def filled_arrays(x):
    made = [np.zeros(3), np.ones(3), np.full(3, 2.0), np.eye(3)[1], np.arange(3.0), np.empty(3)]
    made += [np.linspace(0, 1, 3), np.copy(DATA[0]), np.zeros_like(x), np.ones_like(DATA[0])]
    made += [DATA[0] * 0, DATA.copy()[1], -DATA[2], DATA[[0, 1, 2], 0], np.full_like(x, x[0])]
    made[5][:] = 1
    for k, array in enumerate(made):
        array[k % 3] = x[k % 3] * k
    return np.stack(made)


@case
def arrays_from_libraries(x):
    rows, columns = np.meshgrid(np.arange(3.0), np.arange(3.0))
    state = copy.deepcopy({"inverse": [scipy.linalg.inv(DATA)]})
    mask = DATA[0] > 0.7
    mask[0] = False
    rows[0], columns[:, mask], state["inverse"][0][1] = x, x[0], x
    return rows + columns + copy.deepcopy(state)["inverse"][0]


@case
def concrete_until_written(x):
    knots = np.zeros_like(x)
    knots[1:] = [1, 3]
    order = np.zeros(3, int)
    order[:2] = 2, 1
    height = scipy.interpolate.CubicSpline(knots, DATA[0])(0.5)
    assert type(knots) is np.ndarray and np.ones(order[0]).shape == (2,)
    knots[order[1]] = x[0]
    return knots * height + x[order]


@case
def views_and_aliases(x):
    grid = np.zeros((3, 4))
    same, column, flipped, flat = grid, grid[:, 1], grid.T[::-1], grid.ravel()
    pairs, diagonal, held = grid.reshape(6, 2)[1:, 1], grid.diagonal(), {"grid": grid}
    column[:] = x
    flipped[0] += x**2
    flat[::5] *= 3
    pairs += x[0]
    grid.flat[2] = x[1] + grid.flat[5] + sum(grid.flat)
    assert same is grid
    return np.concatenate([held["grid"].ravel(), column, diagonal, pairs, flipped[1]])


@case
def fortran_order(x):
    grid = np.asfortranarray(DATA * [1, 2, 3])
    row = grid[1]
    grid[:, 0] = x
    grid.T.reshape(-1)[4] = x[2]
    return grid * row


@case
def updates_in_place(x):
    total, product, counts, matrix = np.zeros(3), np.empty(3), np.zeros(2), np.ones((3, 3))
    alias = total
    total += x
    np.multiply(x, x, out=product)
    np.add.at(counts, [0, 1, 0], x)
    np.fill_diagonal(matrix, x)
    matrix[DATA > 2] *= x[0]
    filled = np.empty(2)
    filled.fill(x[1])
    return np.concatenate([alias, product, counts, matrix.ravel(), filled])


@case
def loops_see_writes(x):
    y, grid = np.ones(4), np.ones((2, 3))
    for i, (value, weight) in enumerate(zip(y[:-1], x, strict=True)):
        y[i + 1] = value * weight
    for row in grid:
        row *= x
    return np.append(y, grid)


@case
def iterators_see_writes(x):
    a, b, c = np.ones((2, 2)), np.ones(3), np.ones(3)
    for index, value in np.ndenumerate(a):
        a[index] = value * x[index[1]]
    for i, value in enumerate(b.flat):
        b.flat[i] = value * x[i]
    remaining = iter(c)
    c[1] = x[0]
    return np.r_[a.ravel(), b, list(remaining)]


@case
def conveniences(x):
    rows = np.c_[x, DATA, np.r_[x[0], 1:3]], np.vectorize(math.atan2)(x[:, None], DATA[0])
    return np.hstack(rows) * np.fromiter((v * v for v in x), float)[:, None]


@case
def traced_subscripts(x):
    i = np.argmax(x) - 1
    grid = np.eye(3)
    row = grid[i]
    grid[1, 0] = 5.0
    row[2] = x[0]
    nested = [[1.0, 2.0], [3.0, 4.0]]
    return grid[1] * DATA[i] + DATA[0, i] * TABLE[i] * nested[i][0] + TABLE[int(x[2] * 2)] * x


@case
def lists_of_tracers(x):
    a, b, c = x
    parts = [np.sum([a, b]), np.mean((a, 1.0)), np.dot([a, b], [c, 2]), np.exp([a, b])[1]]
    parts += [np.asarray(x, dtype=float)[0], np.linalg.norm([a, b]), (DATA[0] * [a, b, c])[2]]
    return np.hstack([np.array(parts), rotation(a) @ [b, c], np.linspace(a, b, 4)])


@case
def methods_of_plain_arrays(x):
    return DATA.dot(x) + DATA[0].clip(x[0], x[2]) + DATA[1].take(np.argmin(x))


@case
def math_module(x):
    a, b, c = x
    parts = [math.exp(a), math.log(b, c), math.atan2(a, b), math.hypot(a, b, c), math.pow(a, 2)]
    parts += [math.sqrt(c), math.fsum(x), math.prod(x), math.dist(x, DATA[0]), math.floor(c) * a]
    return np.array([*parts, math.isclose(a, b), math.isnan(a), math.ldexp(a, 3), math.modf(c)[0]])


@case
def built_in_functions(x):
    a, b, c = x.tolist()
    parts = [float(a), x[1].item(), np.float64(c), sum(x), sum([a, b], c), sum(v * v for v in x)]
    parts += [min(a, b), max(x), max(0, a, -b), min([c, 5]), max(a, math.nan), abs(-a), pow(a, b)]
    return np.array([*parts, round(c) * a, round(b, 1), *divmod(c, a), int(c) * b])


@case
def type_tests(x):
    answers = [isinstance(x, np.ndarray), isinstance(x[0], np.ndarray), isinstance(x[0], float)]
    answers += [isinstance(x[0], numbers.Real), isinstance(x, (int, float)), np.isscalar(x[0])]
    answers += [np.isscalar(x), isinstance(float(x[0]), float), hasattr(x[0], "__len__")]
    return np.array(answers) * x[0]


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@doubled
@np.errstate(all="ignore")
def decorated(value, function=math.exp, *, scale=2.0):
    return function(value) * scale


def cosines(values):
    yield from (math.cos(value) for value in values)


@case
def functions_of_functions(x):
    parts = [*map(math.sin, x), *cosines(x), decorated(x[0]), functools.reduce(math.hypot, x)]
    parts += [functools.partial(decorated, scale=x[1])(x[2]), *itertools.accumulate(x, math.atan2)]
    parts += [(lambda v: math.tan(v))(x[0]), *{k: math.exp(v) for k, v in enumerate(x)}.values()]
    return np.array([*parts, operator.getitem(DATA[0], x.argmax()), decorated(*x[:1], **{})])


@case
def functions_given_to_libraries(x):
    rotated = np.apply_along_axis(first_rotation, 1, x[:, None])
    return rotated + fg.tree.map(rotation, {"angle": x[1]})["angle"]


def first_rotation(row):
    return rotation(row[0])


class Vector:
    def __init__(self, a, b):
        self.parts = np.array([a, b])

    def __add__(self, other):
        return Vector(*[float(v) for v in self.parts + other.parts])

    def __rmul__(self, factor):
        return Vector(float(factor) * self[0], self[1])

    def __getitem__(self, k):
        return float(self.parts[k])

    @property
    def length(self):
        return math.hypot(*self.parts)

    @classmethod
    def polar(cls, angle):
        return cls(*rotation(angle)[0])

    def energy(self):
        return math.exp(self.length)


@dataclass
class Damped(Vector):
    rate: float

    def __post_init__(self):
        super().__init__(math.exp(-self.rate), 1.0)

    @functools.cached_property
    def decay(self):
        return math.log(self.rate)

    def energy(self):
        return super().energy() * self.decay


class Model:
    def __call__(self, x):
        return np.array(
            [(x[2] * Vector.polar(x[0]) + Vector(*x[1:])).length, Damped(x[1]).energy()]
        )


case(Model())
case(functools.partial(lambda scale, x: rotation(scale * x[0]), 2.0))

namespace = {}
exec("from math import exp\ndef from_text(x):\n    return exp(x[0]) * x", namespace)
case(namespace["from_text"])


@case
def statements(x):
    total = 0.0

    def add(value):
        nonlocal total
        total += math.exp(value)

    class Local:
        def get(self):
            return math.sin(x[0])

    with np.errstate(all="ignore"):
        try:
            add(x[0])
            TABLE[7]
        except IndexError:
            add(x[1])
        finally:
            add(Local().get())
    match len(x):
        case 3 if "total" in locals():
            return total * x
    raise AssertionError


@case
def scipy_linear_algebra(x):
    matrix = DATA.copy()
    matrix[0, 0] += x[0]
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix), x) + scipy.linalg.solve(DATA, x)


@pytest.mark.parametrize("function", CASES)
def test_values_and_derivatives(function):
    steps = 1e-6 * np.eye(3)
    slopes = np.stack([(function(X + h) - function(X - h)) / 2e-6 for h in steps], axis=-1)
    assert_allclose(fg.jacrev(function)(X), slopes, rtol=1e-6, atol=1e-7)
    assert_allclose(fg.trace(function)(X + 0.01)(X), function(X), rtol=1e-13, strict=True)
    points = np.stack([X, X + 0.01])
    assert_allclose(fg.vmap(function)(points), list(map(function, points)), rtol=1e-13)


def test_compiled():
    def everything(x):
        return views_and_aliases(x).sum() + traced_subscripts(x).sum() + math_module(x).sum()

    assert_allclose(fg.jit(everything)(X), everything(X), rtol=1e-13)


def test_a_loop_reads_captured_tables():
    def total(x):
        return fg.fori_loop(0, 3, lambda i, sum: sum + DATA[i, 0] * TABLE[i] * x[i], 0.0)

    assert_allclose(fg.jit(fg.grad(total))(X), DATA[:, 0] * TABLE)


def test_an_int_argument_gives_plain_arrays():
    def f(x, n):
        made = np.zeros((n, 2)), np.linspace(0, 1, n), np.arange(n), np.ones(6).reshape(n, -1)
        assert all(array.flags.c_contiguous for array in made)  # a traced array has no flags
        return x * made[1]

    assert_allclose(fg.trace(f)(X, 3)(X, 3), X * [0, 0.5, 1])


def test_python_numbers_stay_weak():
    def f(x):
        return x * math.exp(x[0]), x * TABLE[x.argmax()], x * max(float(x[0]), 0.5)

    single = X.astype(np.float32)
    assert [y.dtype for y in fg.trace(f)(single)(single)] == [y.dtype for y in f(single)]


def test_numba_functions_are_traced_through_their_bodies():
    numba = pytest.importorskip("numba")

    @numba.njit(parallel=True)
    def squares(x):
        out = np.empty(len(x))
        for i in numba.prange(len(x)):
            out[i] = math.pow(x[i], 2)
        return out

    assert_allclose(fg.jacobian(squares)(X), np.diag(2 * X))
    assert_allclose(fg.grad(lambda x: squares(x).sum())(X), 2 * X)
    assert not squares.signatures


@pytest.mark.parametrize("shape", [(24,), (4, 6), (2, 3, 4)])
def test_random_views_see_writes_as_numpys_do(shape):
    def f(x, seed):
        rng = np.random.default_rng(seed)
        views = [np.arange(24.0).reshape(shape).copy(order="CF"[seed % 2])]
        for _ in range(3):
            view = views[-1]
            if rng.random() < 0.3:
                view = view.reshape(2 if view.size % 2 == 0 else 1, -1)
            key = [slice(None, None, rng.choice([1, 1, -1, 2])) for _ in view.shape]
            views.append(view[*key].transpose(rng.permutation(view.ndim)))
        views[rng.integers(4)][...] *= x
        return np.concatenate([view.ravel() for view in views])

    for seed in range(40):
        value, slope = fg.jvp(functools.partial(f, seed=seed), (2.0,), (1.0,))
        assert_allclose(value, f(2.0, seed))
        assert_allclose(slope, f(3.0, seed) - value)
