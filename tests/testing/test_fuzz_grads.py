"""The property test, and the strategies that feed it."""

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import funcgrad as fg
from funcgrad.testing import GradientError, check_grads, fuzz_grads, strategies

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
dtypes = st.sampled_from([np.float32, np.float64])


@pytest.fixture(autouse=True)
def interpreted():
    with fg.disable_jit():
        yield


@fg.custom_jvp
def cube(x):
    return x**3


@cube.defjvp
def wrong_below_zero(primals, tangents):
    (x,), (dx,) = primals, tangents
    return cube(x), 3 * x * np.abs(x) * dx


def loss(params, scale):
    return scale * np.sum(cube(params["w"]))


def log_or_raise(x):
    if x[0] <= 0:
        raise ValueError("not positive")
    return np.log(x[0])


def test_a_failure_is_shrunk_and_can_be_pasted():
    with pytest.raises(GradientError, match="custom_jvp rule of cube") as caught:
        fuzz_grads(loss, {"w": np.float32([0.5, 1.5, 2.0])}, 2.0)
    call = str(caught.value).splitlines()[-1].strip()
    args = eval(call, {"np": np, "loss": loss, "check_grads": lambda f, args, **_: args})
    assert sorted(args[0]["w"]) == [-1, 0, 0]
    assert args[0]["w"].dtype == np.float32
    assert args[1] in (1, 2)
    with pytest.raises(GradientError):
        eval(call, {"np": np, "loss": loss, "check_grads": check_grads})


def test_strategies_keep_to_a_domain():
    positive = st.fixed_dictionaries({"w": strategies.arrays(3, "positive")})
    assert fuzz_grads(loss, positive, 2.0, max_examples=20).verdict == "right"


@pytest.mark.parametrize("f", [lambda x: np.sum(np.log(x)), np.max, log_or_raise])
def test_domain_edges_and_kinks_in_some_draws_are_tolerated(f):
    assert fuzz_grads(f, np.ones(3), max_examples=30).verdict == "right"


def test_too_few_decided_draws_fail():
    with pytest.raises(AssertionError, match=r"Only 0 of 10 draws.*domain edge"):
        fuzz_grads(lambda x: np.sqrt(-1 - x * x), 1.0, max_examples=10)


def test_an_untraceable_function_is_an_error_not_a_draw_to_skip():
    with pytest.raises(fg.TracingError):
        fuzz_grads(lambda x: np.packbits(x > 0) * x, np.ones(2))


EXAMPLE = {"w": np.float32([[0.5, 1.5], [2.5, 3.5]]), "b": 1e6, "rows": np.arange(2), "name": "a"}


@quick
@given(strategies.trees_like(EXAMPLE))
def test_trees_are_like_their_example(drawn):
    assert (drawn["w"].shape, drawn["w"].dtype, type(drawn["b"])) == ((2, 2), np.float32, float)
    assert (drawn["rows"].tolist(), drawn["name"]) == ([0, 1], "a")
    assert drawn["b"] == 0 or 1e3 <= abs(drawn["b"]) <= 4e6


@pytest.mark.parametrize(
    "feature",
    [
        lambda w: 0 in w and w.any(),
        lambda w: w[0, 0] == w[1, 1] != 0,
        lambda w: w.min() < 0 < w.max(),
    ],
    ids=["zero", "tie", "sign change"],
)
def test_trees_have_awkward_values(feature):
    found = find(
        strategies.trees_like(EXAMPLE),
        lambda x: feature(x["w"]),
        settings=settings(quick, max_examples=100),
    )
    assert feature(found["w"])


@quick
@given(st.data(), strategies.broadcastable_shapes(3), dtypes)
def test_arrays_of_broadcastable_shapes_on_a_domain(data, shapes, dtype):
    arrays = [data.draw(strategies.arrays(shape, (0.1, 0.3), dtype)) for shape in shapes]
    assert [(x.shape, x.dtype) for x in arrays] == [(shape, dtype) for shape in shapes]
    values = np.array(np.broadcast_arrays(*arrays), np.float64)
    assert np.all((values >= 0.1) & (values <= 0.3))


@quick
@given(st.data(), st.sampled_from([1, 4, (2, 3, 3)]), dtypes)
def test_positive_definite_matrices(data, shape, dtype):
    matrix = data.draw(strategies.positive_definite(shape, max_condition=50, dtype=dtype))
    assert matrix.dtype == dtype
    np.testing.assert_array_equal(matrix, matrix.mT)
    assert np.all(np.linalg.eigvalsh(matrix) > 0)
    assert np.all(np.linalg.cond(matrix) <= 50)


@quick
@given(strategies.well_conditioned(st.sampled_from([3, (2, 5), (5, 2)]), max_condition=10))
def test_well_conditioned_matrices(matrix):
    assert matrix.shape in [(3, 3), (2, 5), (5, 2)]
    assert np.linalg.cond(matrix) <= 10


@pytest.mark.parametrize(
    "make",
    [
        lambda: strategies.arrays(3, "complex"),
        lambda: strategies.arrays(3, (2, 1)),
        lambda: strategies.arrays(3, dtype=int),
        lambda: strategies.well_conditioned(3, max_condition=0.5),
    ],
)
def test_bad_options_are_refused(make):
    with pytest.raises(ValueError, match=r"domain|dtype|max_condition"):
        make()
