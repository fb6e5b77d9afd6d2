"""A derivative reaches the fields from which a dataclass computed its other attributes."""

import dataclasses
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg


@dataclasses.dataclass
class Added:
    log_scale: float

    def __post_init__(self):
        self.scale = np.exp(self.log_scale)


@dataclasses.dataclass(frozen=True, slots=True)
class Declared:
    log_scale: float
    scale: float = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "scale", np.exp(self.log_scale))


@dataclasses.dataclass
class Overwritten:
    log_scale: float
    scale: float = 0.0

    def __post_init__(self):
        self.scale = np.exp(self.log_scale)


@dataclasses.dataclass
class Cached:
    log_scale: float

    @functools.cached_property
    def scale(self):
        return np.exp(self.log_scale)


def loss(p):
    return p.scale**2


@pytest.mark.parametrize("kind", [Added, Declared, Overwritten, Cached])
@pytest.mark.parametrize("at", [0, 0.3])
def test_the_slope_goes_to_the_field(kind, at):
    loss(p := kind(at))
    for slope in fg.grad(loss), fg.jit(fg.grad(loss)):
        assert_allclose([slope(p).log_scale, slope(p).scale], [2 * np.exp(2 * at), 0])


def test_nested_objects_and_second_derivatives():
    @dataclasses.dataclass
    class Outer:
        inner: Added

        def __post_init__(self):
            self.cube = self.inner.scale**3

    def slope(at):
        return fg.grad(lambda tree: tree["p"].cube)({"p": Outer(Added(at))})["p"].inner.log_scale

    assert_allclose(fg.value_and_grad(slope)(0.0), [3, 9])


def test_an_attribute_that_depends_on_no_field_is_a_parameter():
    @dataclasses.dataclass
    class Layer:
        width: int

        def __post_init__(self):
            self.w = rng.normal(size=self.width)

    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    layer = Layer(3)
    assert_allclose(fg.grad(lambda p: np.sum(p.w**2))(layer).w, 2 * twin.normal(size=3))
    assert rng.normal() == twin.normal()


def test_an_attribute_that_is_out_of_date_is_refused():
    stepped = fg.tree.map(lambda x, slope: x - 0.1 * slope, Added(0.0), fg.grad(loss)(Added(0.0)))
    for slope in fg.grad(loss), fg.jit(fg.grad(loss)):
        with pytest.raises(fg.TracingError, match=r"attributes\.py:\d+: .*Added.scale .*replace"):
            slope(stepped)
        assert_allclose(slope(dataclasses.replace(stepped)).log_scale, 2 * np.exp(-0.4))


def test_an_object_that_cannot_be_built_again_is_refused():
    @dataclasses.dataclass
    class Shifted:
        a: float
        by: dataclasses.InitVar[float]

        def __post_init__(self, by):
            self.scale = self.a + by

    with pytest.raises(fg.TracingError, match=r"Shifted\.scale may depend"):
        fg.grad(loss)(Shifted(1.0, 2.0))
