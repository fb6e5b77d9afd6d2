import inspect
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import funcgrad as fg

TRANSFORMS = [fg.grad, fg.value_and_grad, fg.jacfwd, fg.jacrev, fg.jacobian, fg.hessian, fg.jit]


def cube(x, factor=1.0):
    """Cube a number."""
    return factor * x**3


@fg.jit
@fg.grad
def decorated(x):
    return x**2


@dataclass
class Line:
    slope: float

    @fg.jit
    def at(self, x):
        """The height."""
        return self.slope * x


@pytest.mark.parametrize("transform", [*TRANSFORMS, fg.vmap, fg.trace])
def test_name_docstring_and_signature_survive(transform):
    wrapped = fg.jit(transform(cube))
    assert (wrapped.__name__, wrapped.__doc__) == ("cube", "Cube a number.")
    assert inspect.signature(wrapped) == inspect.signature(cube)
    assert repr(wrapped) == f"jit({transform.__name__}(cube))"


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_used_function_pickles(transform):
    wrapped = transform(fg.grad(cube, argnums=1))
    expected = wrapped(2.0, 5.0)
    assert pickle.loads(pickle.dumps(wrapped))(2.0, 5.0) == expected


def test_options_decorated_functions_and_methods_pickle():
    def through_pickle(function):
        return pickle.loads(pickle.dumps(function))

    assert through_pickle(decorated) is decorated
    assert through_pickle(fg.vmap(cube, (None, 0)))(2.0, np.ones(2)).tolist() == [8, 8]
    assert through_pickle(fg.hvp(cube))(2.0, 1.0) == 12
    assert through_pickle(Line(2.0).at)(3.0) == 6


def test_a_method_is_bound_with_its_attributes():
    method = Line(2.0).at
    assert (method(3.0), Line(5.0).at(3.0), Line.at(Line(1.0), 3.0)) == (6, 15, 3)
    assert (method.__name__, method.__doc__) == ("at", "The height.")
    assert list(inspect.signature(method).parameters) == ["x"]
    assert str(method.lower(3.0)) == str(Line.at.lower(Line(2.0), 3.0))
    assert fg.grad(lambda line: line.at(3.0))(Line(2.0)) == Line(3.0)


def test_each_plain_instance_has_its_own_trace():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @fg.jit
        def apply(self, x):
            return self.factor * x

    assert [Scaler(factor).apply(1.0) for factor in (2.0, 3.0)] == [2, 3]
