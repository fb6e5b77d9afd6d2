"""scipy.interpolate with traced points, values and knots, against SciPy and its differences."""

import numpy as np
import pytest
from against_scipy import (
    POINT,
    assert_close,
    assert_every_transform,
    assert_first_order,
    differences,
    largest_array,
)
from numpy.testing import assert_allclose
from scipy import integrate
from scipy import interpolate as si

import funcgrad as fg

X = np.array([0.0, 0.4, 0.9, 1.3, 2.1, 2.6, 3.0, 3.8])
Y = np.random.default_rng(0).normal(size=(2, 8, 3))
INSIDE = np.array([[0.13, 1.11], [2.33, 3.41]])
AROUND = np.array([-0.7, 0.13, 1.11, 3.41, 4.3, 9.1])
GRID = X[:6], X[:7] - 1
TABLE = np.random.default_rng(1).normal(size=(6, 7))


def closed(y):
    return np.concatenate([y[:, :-1], y[:, :1]], axis=1)


CURVES = {
    "not-a-knot": lambda x, y: si.CubicSpline(x, y, 1),
    "natural": lambda x, y: si.CubicSpline(x, y, axis=-2, bc_type="natural", extrapolate=False),
    "given ends": lambda x, y: si.CubicSpline(x, y, 1, ((1, y[:, 2]), (2, y[:, 3]))),
    "mixed ends": lambda x, y: si.CubicSpline(x[:3], y[0, :3], 0, ("clamped", "not-a-knot")),
    "periodic": lambda x, y: si.CubicSpline(x, closed(y), 1, "periodic"),
    "periodic of 3": lambda x, y: si.CubicSpline(x[:3], closed(y[:, :3]), 1, "periodic"),
    "line": lambda x, y: si.CubicSpline(x[:2], y[0, :2]),
    "parabola": lambda x, y: si.CubicSpline(x[:3], y[0, :3, 0]),
    "complex": lambda x, y: si.CubicSpline(x, y[0] + 1j * y[1]),
    "hermite": lambda x, y: si.CubicHermiteSpline(x, y[0], y[1]),
    "pchip": lambda x, y: si.PchipInterpolator(x, y, 1),
    "akima": lambda x, y: si.Akima1DInterpolator(x, y, 1),
    "makima": lambda x, y: si.Akima1DInterpolator(x, y[0], method="makima", extrapolate=True),
    "falling": lambda x, y: si.PPoly(y.T[:, 1:], x[::-1]),
    "bspline": lambda x, y: si.BSpline(x, y, 2, "periodic", 1),
    "degree 1": lambda x, y: si.make_interp_spline(x, y[0], 1),
    "degree 2": lambda x, y: si.make_interp_spline(x, y, 2, axis=1),
    "degree 5": lambda x, y: si.make_interp_spline(x, y[0, :, 0], 5),
    "conditions": lambda x, y: si.make_interp_spline(x, y[0], bc_type=("natural", [(1, y[1, 0])])),
    "own knots": lambda x, y: si.make_interp_spline(x[:5], y[0, :5], t=[-1] * 4 + [0.7] + [5] * 4),
    "periodic 3": lambda x, y: si.make_interp_spline(x, closed(y), bc_type="periodic", axis=1),
    "periodic 4": lambda x, y: si.make_interp_spline(x, closed(y)[0], 4, bc_type="periodic"),
}


def moved(p):
    return X + 0.01 * (p[0] - POINT[0]) * X**2, Y + 0.1 * np.sin(p[1] * Y[::-1])


def flat(*arrays):
    return np.concatenate([np.nan_to_num(np.ravel(x), nan=7.0) for x in arrays])


@pytest.mark.parametrize("name", CURVES)
def test_curves_in_their_points_values_and_knots(name):
    make = CURVES[name]
    built = make(X, Y)

    def f(p):
        curve, at = make(*moved(p)), AROUND + 0.01 * p[1]
        assert isinstance(curve, type(built))
        assert curve(INSIDE).shape == built(INSIDE).shape
        return flat(curve(at), curve(at, 1), built(at), curve.c)

    assert_first_order(f)


@pytest.mark.parametrize("name", ["natural", "periodic", "falling", "bspline"])
def test_derivatives_and_integrals_of_curves(name):
    built = CURVES[name](X, Y)

    def f(p):
        curve = CURVES[name](*moved(p))
        relatives = curve.derivative(2), curve.antiderivative(2), curve.derivative(-1)
        areas = [curve.integrate(p[0], 3.3), built.integrate(2 * p[1] + 0.1, p[0])]
        if name != "falling":
            areas += [curve.integrate(-p[0], 9.0), curve.integrate(p[0], 9.0, extrapolate=False)]
        return flat(*(each(INSIDE) for each in relatives), *(each.c for each in relatives), *areas)

    assert_first_order(f)


KINDS = "linear nearest nearest-up previous next zero slinear quadratic cubic".split()


@pytest.mark.parametrize("kind", KINDS)
def test_interp1d(kind):
    built = si.interp1d(X, Y, kind, 1, fill_value="extrapolate")
    order = [3, 0, 7, 1, 2, 6, 5, 4]

    def f(p):
        (x, y), at = moved(p), AROUND + 0.01 * p[1]
        filled = si.interp1d(x[order], y, kind, 1, bounds_error=False, fill_value=(p[0], y[:, 0]))
        return flat(built(at), filled(at), si.interp1d(X, y[0, :, 0], kind)(INSIDE * p[0]))

    assert_first_order(f)


@pytest.mark.parametrize("kind", KINDS[:7])
def test_interp1d_on_breakpoints_jumps_and_infinities(kind):
    x = np.array([0, 1, 2, 3, 4, 5] if kind in ("zero", "slinear") else [0, 1, 1, 2, 4, 4])
    y = np.array([-np.inf if kind == "linear" else 0, 1, 2, 3, 5, 8])
    table, at = si.interp1d(x, y, kind, bounds_error=False), np.r_[np.arange(-1, 6, 0.5), np.nan]
    assert_allclose(fg.vjp(table, at)[0], table(at))


@pytest.mark.parametrize("method", ["linear", "nearest", "slinear", "cubic", "quintic_legacy"])
def test_grids(method):
    exact = {"cubic": "cubic_legacy", "slinear": "slinear_legacy"}.get(method, method)
    built = si.RegularGridInterpolator(GRID, TABLE, method, False, None)

    def f(p):
        points = np.stack([AROUND * p[0], AROUND[::-1] / 3 - p[1]], axis=-1)
        grid, values = (GRID[0] * p[1], GRID[1][::-1]), np.sin(p[0] * TABLE[..., None] * [1, 2])
        filled = si.RegularGridInterpolator(grid, values, exact, False, p[1])
        mesh = filled((INSIDE[:1] * p[0], INSIDE[:, :1] - 1))
        return flat(built(points), filled(points), mesh, si.interpn(GRID, TABLE, p))

    assert_first_order(f)


def test_a_cubic_grid_of_three_dimensions_and_its_derivatives():
    axis = X[:5]
    a, b, c = np.meshgrid(axis, axis, axis, indexing="ij")

    def f(p):
        grid = si.RegularGridInterpolator([axis] * 3, p[0] * a**3 * b + c**2, "cubic")
        return grid([p[1], 0.5, 1.0], nu=(1, 0, 0))[0]

    assert_allclose(fg.grad(f)(POINT), [1.5 * 1.3**2, 3 * 0.7 * 1.3])


def test_fitpack():
    smooth, tck = si.UnivariateSpline(X, Y[0, :, 0], s=1, ext="const"), si.splrep(X, Y[0, :, 1])
    surface = si.RectBivariateSpline(*GRID, TABLE, kx=2, s=3)

    def f(p):
        (x, y), at = moved(p), AROUND + 0.01 * p[1]
        curve = si.InterpolatedUnivariateSpline(x, y[0, :, 0], k=4, ext="zeros")
        own = si.RectBivariateSpline(*GRID, np.sin(p[0] * TABLE), ky=2)
        return flat(
            *(smooth(at), smooth(at, 1), smooth.integral(-1, p[0]), si.splev(at, tck, 1)),
            *(curve(at), curve.derivative()(at), curve.antiderivative()(at), curve.get_coeffs()),
            si.splev(at, si.splrep(x, y[1, :, 0], k=2)),
            *(surface(at, at[:3]), surface.ev(at, p[0], dy=1), own(at, at, grid=False)),
        )

    assert_first_order(f)


def test_every_transform():
    line = si.interp1d(X, Y[0, :, 0])

    def f(p):
        x, y = moved(p)
        grid = si.RegularGridInterpolator(GRID, TABLE * p[0])
        return si.CubicSpline(x, y[0, :, 0])(p[1]) * line(p[0]) + grid([p[0], p[1]])[0]

    assert_every_transform(f, POINT + 0.03)


@pytest.mark.parametrize(
    "make", [si.interp1d, si.PchipInterpolator, lambda x, y: si.make_interp_spline(x, y, 1)]
)
def test_the_slope_at_an_end_is_the_one_from_inside(make):
    assert_allclose(fg.vmap(fg.grad(make(X, 2 * X)))(X), 2)


def test_in_a_python_loop():
    forcing = si.CubicSpline(X, Y[0, :, 0])

    def stepped(p):
        drag, y = si.PchipInterpolator(X - 2, p[0] * np.tanh(X - 2)), 0.5
        for i in range(300):
            y += 0.01 * (forcing(0.01 * i) * p[1] - drag(y))
        return y

    assert str(fg.trace(stepped)(POINT)).count("\n") < 1000
    assert_close(fg.jit(fg.grad(stepped))(POINT), differences(stepped), 1e-6)


def test_a_solver_sees_the_jumps_and_kinks_of_a_table():
    y = np.array([1.0, 3, 2, 5, 1, 4, 2, 0])

    def area(table):
        return lambda shift: integrate.quad(lambda t: table(t + shift), 0, 1.8, limit=200)[0]

    assert_allclose(fg.grad(area(si.interp1d(X, y, "previous")))(0.2), 5 - 1)
    assert_allclose(
        fg.grad(fg.grad(area(lambda t: np.interp(t, X[::3], y[::3]))))(0.2), -3 / 1.7 - 4 / 1.3
    )


def test_a_transform_returns_scipys_own_object():
    for name in ("natural", "degree 2"):
        found, expected = fg.jit(CURVES[name])(X, Y), CURVES[name](X, Y)
        assert type(found) is type(expected)
        assert_allclose(found(INSIDE), expected(INSIDE))


def test_an_object_sees_writes_to_the_array_that_it_keeps():
    def f(p):
        values = p[0] * X
        grid, spline = si.RegularGridInterpolator([X], values), si.BSpline(X, values, 2)
        copied = si.interp1d(X, values)
        values[2] = p[1]
        return flat(grid([1.0]), spline(1.0), copied(1.0))

    assert_first_order(f)


def test_jit_sees_a_change_to_a_captured_spline():
    spline = si.CubicSpline(X, Y[0, :, 0])
    f = fg.jit(lambda x: spline(x))
    before = f(0.5)
    spline.c[:] *= 2
    assert_allclose(f(0.5), 2 * before)


@pytest.mark.parametrize("make", [si.CubicSpline, si.make_interp_spline])
@pytest.mark.parametrize("ends", ["natural", "periodic"])
def test_memory_is_linear_in_the_knots(make, ends):
    x = np.linspace(0, 1, 5000)
    assert largest_array(lambda y: make(x, y, bc_type=ends)(x).sum(), np.ones(5000)) < 20 * 5000


def test_bad_input_raises_as_in_scipy():
    for bad in [
        lambda p: si.interp1d(X, X)(9 * p),
        lambda p: si.CubicSpline(-p * X, X)(0.5),
        lambda p: si.CubicSpline(X, p * X, bc_type="periodic")(0.5),
        lambda p: si.PchipInterpolator(X, p * X[1:])(0.5),
        lambda p: si.make_interp_spline(X[:3], p * X[:3])(0.5),
        lambda p: si.RegularGridInterpolator(GRID, TABLE)([p, 9.0])[0],
    ]:
        for f in (bad, fg.grad(bad)):
            with pytest.raises(ValueError, match=r"\w"):
                f(1.0)


def test_what_is_lacking_is_refused_by_name():
    class Squared(si.CubicSpline):
        def _evaluate(self, x, nu, extrapolate, out):
            out[:, 0] = x**2

    def assigned(p):
        si.CubicSpline(X, p * X).extrapolate = False

    squared, krogh = Squared(X, X), si.KroghInterpolator(X, X)
    for name, f in {
        "CubicSpline.roots": lambda p: si.CubicSpline(X, p * X).roots(),
        "CubicSpline.extrapolate": assigned,
        "UnivariateSpline": lambda p: si.UnivariateSpline(X, p * X),
        "pchip": lambda p: si.interpn(GRID, TABLE, [p, p], "pchip"),
        "griddata": lambda p: si.griddata(X, X, p),
        "KroghInterpolator": lambda p: krogh(p),
        "Squared": lambda p: squared(p),
    }.items():
        with pytest.raises(fg.TracingError, match=name):
            fg.grad(f)(1.0)
