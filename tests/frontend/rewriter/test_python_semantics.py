"""Python's own semantics under each transform, compared with the plain call."""

import contextlib
import itertools
import json
import logging
import math
import operator
import random
import subprocess
import sys
import warnings
from decimal import Decimal

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose

import funcgrad as fg

X = np.array([1.0, 2.5, 0.7])
HERE = r"test_python_semantics\.py:\d+: .*"


def outcome(f, *args):
    try:
        return f(*args)
    except (ArithmeticError, LookupError, ValueError) as error:
        return type(error)


def assert_as_plain(f, *calls):
    """Each call is made often enough to get a fast path, and then again after the others."""
    jitted = fg.jit(f)
    for args in [each for each in calls for _ in range(3)] + list(calls):
        got, want = outcome(jitted, *args), outcome(f, *args)
        if isinstance(want, type | str) or isinstance(got, type):
            assert got == want, args
        else:
            assert_allclose(got, want, rtol=1e-12, err_msg=str(args))


# Identity


def test_flags_are_true_and_false_themselves():
    def f(x, flag):
        match flag:
            case False:
                return -x
        return x * (2 if flag is True else 3) + (flag is np.True_) + operator.is_not(x > 0, True)

    assert_as_plain(f, *[(x, flag) for x in (1.0, -1.0) for flag in (True, False, np.True_, 1)])


def kernel(a, b):
    return (
        a @ b
        + (1.0 if a is b else 0.0)
        + (10.0 if b is X else 0.0)
        + (a is a + 0)
        + (id(a) == id(b))
    )


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit, fg.checkpoint])
def test_arguments_keep_their_identity(wrap):
    y = X.copy()
    assert_as_plain(lambda a, b: wrap(kernel)(a, b), (X, X), (X, y), (y, y), (y, X))


def test_containers_that_may_have_been_one_object_are_refused():
    jitted, layer = fg.jit(lambda a, b: 1.0 * (a is b)), {"w": X}
    assert jitted(layer, {"w": X.copy()}) == 0
    with pytest.raises(fg.TracingError, match=HERE + "rebuilt"):
        jitted(layer, layer)


def test_identity_under_a_derivative():
    assert_allclose(fg.grad(lambda a: kernel(a, a))(X.copy()), 2 * X)
    assert_allclose(fg.grad(kernel)(X.copy(), X), X)
    for slope in (fg.grad(kernel), fg.jit(fg.grad(kernel))):
        with pytest.raises(fg.TracingError, match=HERE + "Pass a copy"):
            slope(X, X)


# Text

FORMATS = [
    lambda i: f"w{i}",
    lambda i: f"w{i:03d}{i!r}",
    lambda i: "w" + str(i + 1),
    lambda i: "w%d %s" % (i, i),  # noqa: UP031
    lambda i: "w{}".format(i > 0),  # noqa: UP032
    lambda i: "-".join([repr(i), format(i, "x"), str([i]), hex(i)]),
]


@pytest.mark.parametrize("make", FORMATS)
def test_an_integer_formats_as_itself(make):
    assert_as_plain(make, (0,), (11,), (np.int32(3),))


def test_a_message_does_not_specialise_on_its_integers():
    def f(x, step):
        if x < 0:
            raise ValueError(f"negative at step {step}")
        return x

    jitted = fg.jit(f)
    assert jitted.lower(1.0, 1) is jitted.lower(1.0, 2)
    with pytest.raises(ValueError, match="negative at step 7"):
        jitted(-1.0, 7)


def through_file(x, folder):
    (folder / "deck").write_text(f"{x}\n")
    return np.loadtxt(folder / "deck") * 2


def through_print(x, folder):
    with open(folder / "deck", "w") as file:
        print(x, file=file)
    return float((folder / "deck").read_text())


ROUND_TRIPS = [
    lambda x, _: float(f"{x:.17g}"),
    lambda x, _: float(str(x).strip()),
    lambda x, _: float(repr(x)),
    lambda x, _: float("%.17g" % x),  # noqa: UP031
    lambda x, _: float("a,{}".format(x).split(",")[1]),  # noqa: UP032
    lambda x, _: float(" ".join([str(x)])),
    lambda x, _: np.float64("" + str(x)),
    lambda x, _: np.array([str(x)], float)[0],
    lambda x, _: np.array([str(x)]).astype(float)[0],
    lambda x, _: json.loads(f'{{"x": {x}}}')["x"],
    lambda x, _: eval(f"{x} * 2"),
    lambda x, _: float(Decimal(str(x))),
    lambda x, _: {"3.0": 9.0}.get(f"{x}", 0.0),
    lambda x, _: {"x3.0": 9.0}[f"x{x}"],
    lambda x, _: 9.0 if str(x) == "3.0" else x,
    lambda x, _: {"(3.0,)": 9.0}.get(str((x,)), 0.0),
    lambda x, _: x * len(f"{[x]}"),
    lambda x, _: x * len("%(all)s" % {"all": [x]}),  # noqa: UP031
    lambda x, _: x * len(repr({"x": x})),
    through_file,
    through_print,
]


@pytest.mark.parametrize("f", ROUND_TRIPS)
@pytest.mark.parametrize("transform", [fg.grad, fg.jit])
def test_no_number_comes_back_from_text(f, transform, tmp_path):
    with pytest.raises(fg.TracingError, match=HERE + "text"):
        transform(f)(3.0, tmp_path)


def test_text_is_fit_for_messages(capsys, caplog):
    def f(x):
        lines = [f"x = {x:.1f}".upper()]
        print("at", x, lines[0])
        logging.getLogger("model").warning(f"x is {x}")
        warnings.warn(f"x is {x}", stacklevel=1)
        return x * float("2") * float(f"{fg.stop_gradient(x)}"), "\n".join(lines)

    with pytest.warns(UserWarning, match="x is 3.0") as caught:
        assert fg.grad(f, has_aux=True)(3.0) == (6.0, "X = 3.0")
    assert capsys.readouterr().out == "at 3.0 X = 3.0\n"
    assert caught[0].filename == caplog.records[0].pathname == __file__
    with pytest.raises(fg.TracingError, match="not known"):
        fg.jit(lambda x: f"{x}")(3.0)


# Integers

INTEGERS = [0, 1, -1, 2, -7, 63, 64, 2**31, 3037000500, 2**62, 2**63 - 1, -(2**63)]
OPERATIONS = "a+b a-b a*b a//b a%b divmod(a,b)[0] -a abs(a) a+1 1+a a-1 1-a a**3 a<<b a>>b 3*(a%5)"


@pytest.mark.parametrize("text", [*OPERATIONS.split(), "a**(b%70)"])
def test_python_ints_are_exact_or_raise(text):
    f = eval(f"lambda a, b: {text}")
    jitted = fg.jit(f)
    for a in INTEGERS:
        for b in INTEGERS:
            want = outcome(f, a, min(b, 200) if "<<" in text else b)
            fits = isinstance(want, type) or -(2**63) <= want < 2**63
            got = outcome(jitted, a, b)
            assert got == want if fits else issubclass(got, OverflowError), (a, b)


def test_a_loops_index_is_checked_only_where_it_may_overflow():
    def total(stop):
        return fg.jit(lambda s: fg.fori_loop(1, stop, lambda i, s: s + 1 / i**4, s))

    assert "Error" not in str(fg.trace(total(1000))(0.0))
    assert_allclose(total(1000)(0.0), np.pi**4 / 90, rtol=1e-8)
    with pytest.raises(OverflowError, match=HERE + "64 bits"):
        total(100_001)(0.0)


@pytest.mark.parametrize("text", ["n == x", "x < n", "n <= x", "n > 2.0**53", "2**53 + 1 != x"])
def test_a_long_int_is_compared_with_a_float_exactly_or_not_at_all(text):
    f = eval(f"lambda n, x: {text}")
    assert_as_plain(f, (3, 3.0), (2**60, 1e3), (-(2**60), math.inf), (2**60, math.nan))
    with pytest.raises(OverflowError, match="53 bits"):
        fg.jit(f)(2**53 + 1, 2.0**53)


def test_no_handler_hides_an_integer_that_passed_64_bits():
    def f(n):
        try:
            return float(n * n)
        except OverflowError:
            return 0.0

    with pytest.raises(OverflowError):
        fg.jit(f)(2**40)


@pytest.mark.parametrize("whole", [int, round, math.floor, math.ceil])
def test_a_float_that_is_no_integer_raises(whole):
    assert_as_plain(lambda x: whole(x), (-2.5,), (np.nan,), (1e18,))
    for x in (np.inf, 1e19):
        with pytest.raises(OverflowError):
            fg.jit(lambda x: whole(x))(x)


@pytest.mark.parametrize(
    "text", ["min(1 / x, 3.0)", "1 % x", "x**-1", "x**2", "2.0**x", "1 / math.exp(x)"]
)
def test_python_floats_raise_at_a_pole_or_an_overflow(text):
    assert_as_plain(eval(f"lambda x: {text}"), (0.0,), (2.0,), (1e200,), (math.inf,))


def test_python_complex_numbers_raise_likewise():
    assert_as_plain(lambda z: abs(z) + 1 / z, (0j,), (1j,), (1.7e308 + 1.7e308j,))
    assert_as_plain(lambda z: z**-1, (0j,), (2j,))


def test_a_pole_raises_in_a_compiled_loop():
    def f(x, shift):
        for i in range(300):
            x += 1 / (i / 2 - shift)
        return x

    assert_as_plain(f, (1.0, 75.0), (1.0, 75.25))


def test_numpys_floats_and_our_own_formulas_do_not_raise():
    assert fg.jit(lambda x: 1 / x)(np.float64(0)) == np.inf
    assert fg.jit(lambda x: np.divide(1, x))(0.0) == np.inf


def test_a_power_that_would_be_complex_is_refused():
    root = fg.jit(lambda x: abs(x**0.5))
    assert root(4.0) == 2
    with pytest.raises(fg.TracingError, match=HERE + "complex"):
        root(-4.0)


@pytest.mark.parametrize("digits", [-2, 0, 1, 2, 7])
def test_round_goes_by_the_exact_value(digits):
    near_ties = (np.arange(-300, 300) + 0.5) / 10.0**digits
    rounded = fg.jit(lambda x: round(x, digits))
    for x in [*near_ties.tolist(), *np.nextafter(near_ties, 0).tolist(), 1e300, -math.inf]:
        assert rounded(x) == round(x, digits), x


def test_fsum_survives_cancellation():
    large = np.random.default_rng(0).normal(size=20) * np.logspace(0, 20, 20)
    x = np.random.default_rng(1).permutation([*large, *-large, 0.1, 1e-3, 7.0])
    value, slope = fg.jit(fg.value_and_grad(lambda x: math.fsum(x)))(x)
    assert value == math.fsum(x) and (slope == 1).all()
    assert_as_plain(lambda x: math.fsum([x, 1e100, 1.0, -1e100]), (1.0,), (math.inf,))
    assert fg.grad(lambda x: math.fsum([x]))(1.0) == 1


def test_methods_of_python_numbers():
    assert_as_plain(lambda n, x: n.bit_length() + pow(n, 5, 7) + x.is_integer(), (9, 1.0), (2, 0.5))


# Handlers


def log_determinant(x):
    a, jitter = np.array([[x, 1.0], [1.0, 1.0]]), 0.0
    for _ in range(4):
        try:
            return np.sum(np.log(np.diag(np.linalg.cholesky(a + jitter * np.eye(2)))))
        except (KeyError, scipy.linalg.LinAlgError):
            jitter = 10 * jitter + 0.1
    raise ValueError("not definite")


def jittered(x):
    jitter = 1e-3
    while True:
        try:
            return np.linalg.cholesky(np.array([[x + jitter]]))[0, 0]
        except np.linalg.LinAlgError:
            jitter *= 10


def root(x):
    return math.sqrt(x)


def in_a_callee(x):
    try:
        try:
            y = root(x)
        except KeyError:
            y = 1.0
        finally:
            x = x + 1
    except:  # noqa: E722
        y = x * x
    return y


def around_transforms(x):
    try:
        return fg.jit(root)(x) + fg.grad(root)(x)
    except ValueError:
        return x


def suppressed(x):
    with contextlib.suppress(ValueError):
        x = math.log(x)
    return x


@contextlib.contextmanager
def forgiving():
    try:  # noqa: SIM105
        yield
    except ValueError:
        pass


class Forgiving:
    def __enter__(self): ...

    def __exit__(self, kind, *_):
        return kind is ValueError


def managed(x):
    with forgiving():
        x = math.log(x)
    with Forgiving():
        x = math.sqrt(x - 1)
    return x


def overflowing(x):
    try:
        return math.exp(400 * x) * 1e-300 + (-1e30 * x) ** 10 * 1e-300 + 1 / (x - 0.5)
    except OverflowError:
        return 2 * x
    except ZeroDivisionError:
        return 3 * x


def strict(x):
    try:
        with np.errstate(all="raise"):
            v = x * X
            return np.sum(np.log(v) + np.exp(-100 * v) + 1 / (v - 0.5)) + np.sinc(0 * x)
    except FloatingPointError:
        return x


def warned(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return np.sum(np.sqrt(x * X))
        except RuntimeWarning:
            return x


def out_of_range(x):
    try:
        return x * X[int(x)]
    except IndexError:
        return x * x


HANDLING = [log_determinant, jittered, in_a_callee, around_transforms, suppressed, managed]
HANDLING += [overflowing, strict, warned, out_of_range]
POINTS = [-9.25, -0.25, 0.5, 1.25, 4.25]


@pytest.mark.parametrize("f", HANDLING)
def test_handlers_run_as_in_the_plain_call(f):
    want = [f(x) for x in POINTS]
    assert_allclose([fg.value_and_grad(f)(x)[0] for x in POINTS], want)
    both = fg.jit(fg.value_and_grad(f))
    assert_allclose([both(x)[0] for x in POINTS], want)
    assert_allclose(fg.vmap(lambda x: f(float(x)))(np.array(POINTS)), want)
    assert_allclose(both(-0.25)[1], (f(-0.25 + 1e-6) - f(-0.25 - 1e-6)) / 2e-6, rtol=1e-4)


def test_a_handler_for_something_else_adds_no_path():
    runs = []

    def f(x):
        runs.append(None)
        try:
            with np.errstate(all="ignore"):
                return math.sqrt(x) + math.log(x)
        except np.linalg.LinAlgError:
            return 0.0
        finally:
            str(1)

    with pytest.raises(ValueError, match="domain"):
        fg.vmap(f)(-X)
    assert len(runs) == 1


def test_an_earlier_failure_is_not_caught_by_a_later_handler():
    def f(x):
        y = math.sqrt(x)
        try:
            return math.log(y * 0 + 1)
        except ValueError:
            return 0.0

    with pytest.raises(ValueError, match="sqrt"):
        fg.grad(f)(-1.0)


def around_a_loop(x):
    try:
        return fg.fori_loop(0, 2, lambda _, x: math.sqrt(x), x)
    except ValueError:
        return x


def other_shape(x):
    try:
        return math.sqrt(x)
    except ValueError:
        return None


def test_a_handler_that_cannot_be_traced_is_refused_when_it_is_needed():
    assert fg.value_and_grad(around_a_loop)(-1.0) == (-1, 1)
    for f in (around_a_loop, other_shape):
        assert fg.jit(f)(1.0) == 1
        with pytest.raises(fg.TracingError, match=HERE + "cannot catch the ValueError"):
            fg.jit(f)(-1.0)


def test_the_callers_error_state_counts_on_every_call():
    jitted = fg.jit(np.log)
    for _ in range(3):
        assert np.isnan(jitted(-X)).all()
        with np.errstate(invalid="raise"), pytest.raises(FloatingPointError, match="invalid"):
            jitted(-X)


def test_the_callers_error_state_in_scipy_counts_too():
    jitted = fg.jit(scipy.special.gammaln)
    assert [jitted(0.0) for _ in range(3)] == [np.inf] * 3
    with scipy.special.errstate(all="raise"):
        assert [jitted(1.0) for _ in range(3)] == [0] * 3
        with pytest.raises(fg.TracingError, match="gammaln"):
            jitted(0.0)


def test_an_error_state_that_cannot_be_followed_is_refused():
    with np.errstate(over="raise"), pytest.raises(fg.TracingError, match=r"overflow .* in sum"):
        fg.jit(np.sum)(np.full(2, 1e308))

    def pole(x):
        with scipy.special.errstate(all="raise"):
            return scipy.special.gammaln(x)

    assert fg.jit(pole)(1.0) == 0
    with pytest.raises(fg.TracingError, match=HERE + "gammaln"):
        fg.jit(pole)(0.0)


# Memory order, views and depth


def write_through_reshape(a):
    y = a * 2
    y.reshape(-1)[1] = 0
    return y.sum()


def test_an_argument_in_fortran_order_is_not_taken_for_one_in_c_order():
    a, jitted = np.outer(X, X + 1), fg.jit(write_through_reshape)
    for _ in range(3):
        assert_allclose(jitted(a), write_through_reshape(a))
    in_lanes = lambda a: fg.vmap(write_through_reshape)(a[None])  # noqa: E731
    for f in (jitted, fg.grad(write_through_reshape), in_lanes):
        with pytest.raises(fg.TracingError, match="memory order"):
            f(np.asfortranarray(a))


def test_view_shares_its_elements():
    def f(x):
        y = x.copy()
        y.view()[0] = y.view(np.ndarray)[1] * y.view(float)[2]
        return y

    assert_as_plain(f, (X,))
    with pytest.raises(fg.TracingError, match=HERE + "cannot be viewed"):
        fg.jit(lambda x: x.view(np.int64))(X)


def test_a_deeply_nested_result():
    def f(x):
        chain = x
        for _ in range(210):
            chain = (x, chain)
        return chain

    jitted = fg.jit(f)
    assert [jitted(1.0) for _ in range(3)] == [f(1.0)] * 3


def test_recursion_goes_as_deep_as_in_the_plain_call():
    code = (
        "import sys, funcgrad as fg; sys.setrecursionlimit(10**6)\n"
        "def r(x, n): return x if n == 0 else r(x, n - 1)\n"
        "assert fg.grad(lambda x: r(x, 40000))(1.0) == 1"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("ignore:Bitwise inversion:DeprecationWarning")
def test_inverting_a_python_bool_is_arithmetic():
    def alternating(x, flag):
        total = 0.0
        for item in x:
            total += ~flag * item
            flag = not flag
        return total

    assert fg.jit(alternating)(np.ones(300), True) == alternating(np.ones(300), True) == -450
    with pytest.raises(fg.TracingError, match="-1 or -2"):
        fg.jit(lambda x: np.where(~(x > 0), x, 0))(1.0)
    doubled = fg.while_loop(lambda s: ~s[1], lambda s: (2 * s[0], s[0] > 5), (1.0, False))
    assert doubled == (16, True)


SPECIAL = [0.0, 1.0, -1.0, -2.5, 0.5, math.inf, -math.inf, math.nan]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", "sin cos tan gamma lgamma sqrt atanh log1p fmod pow log".split())
def test_math_raises_where_python_does(name):
    f, count = getattr(math, name), 2 if name in ("fmod", "pow", "log") else 1
    program = fg.trace(lambda *x: f(*x))(*[1.0] * count)
    for args in itertools.product(SPECIAL, repeat=count):
        got, want = outcome(program, *args), outcome(f, *args)
        assert got == pytest.approx(want, nan_ok=True), args


def test_ints_past_53_bits_are_divided_exactly():
    draw = random.Random(0)
    pairs = [
        tuple(draw.choice([1, -1]) * (draw.getrandbits(draw.choice([5, 55, 62])) + 1) for _ in "ab")
        for _ in range(2000)
    ]
    ties = [(3 * (2**53 + k), 3) for k in (1, 3, 5)]
    divide = fg.jit(lambda a, b: (a / b, a / (2**61 - 1), (2**60 + 1) / b))
    for a, b in [(1, 3), (0, -(2**60)), (-(2**63), 7), (2**63 - 1, 2**63 - 2), *ties, *pairs]:
        assert divide(a, b) == (a / b, a / (2**61 - 1), (2**60 + 1) / b), (a, b)
