import pickle
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, field

import numpy as np
import pytest

import funcgrad as fg
from funcgrad import tree

Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True, slots=True)
class Layer:
    weights: object
    name: str = field(default="dense", metadata={"static": True})


@dataclass
class Grid:
    length: float

    def __post_init__(self):
        assert self.length > 0
        self.step = self.length / 10


NESTED = {"z": [1, (2, None)], "a": Pair(3, Layer(4)), "m": OrderedDict(y=6, x=5)}


@pytest.mark.parametrize("value", [NESTED, None, (), 1.5, {1: 2, "a": 3}, defaultdict(list, a=1)])
def test_unflatten_undoes_flatten(value):
    leaves, structure = tree.flatten(value)
    rebuilt = tree.unflatten(structure, leaves)
    assert repr(rebuilt) == repr(value)
    assert {structure: "found"}[tree.flatten(rebuilt)[1]] == "found"


def test_leaves_come_in_key_order_with_their_paths():
    leaves, structure = tree.flatten(NESTED)
    assert leaves == [3, 4, 5, 6, 1, 2]
    assert [eval(path) for path in structure.paths("NESTED")] == leaves


def test_dicts_pair_up_by_key_and_keep_their_order():
    total = tree.map(lambda x, y: x + y, {"b": 1, "a": 2}, {"a": 10, "b": 20})
    assert list(total.items()) == [("b", 21), ("a", 12)]


@pytest.mark.parametrize("other", [[1, 2], (1,), Pair(1, 2), None])
def test_a_mismatch_names_its_path(other):
    with pytest.raises(ValueError, match=r"\['k'\] should nest as \(\*, \*\)"):
        tree.map(max, {"k": (1, 2)}, {"k": other})


def test_static_fields_belong_to_the_structure():
    assert tree.flatten(Layer(1, "a"))[1] != tree.flatten(Layer(1, "b"))[1]
    assert tree.map(abs, Layer(-1, "a")) == Layer(1, "a")


def test_a_dataclass_keeps_its_extra_attributes_and_is_not_validated_again():
    assert vars(tree.map(lambda x: -x, Grid(5.0))) == {"length": -5.0, "step": -0.5}


def test_is_leaf_stops_the_descent():
    assert tree.leaves([(1, 2), [3]], is_leaf=lambda x: isinstance(x, tuple)) == [(1, 2), 3]


def test_unflatten_counts_the_leaves():
    with pytest.raises(ValueError, match="takes 2 leaves, not 3"):
        tree.unflatten(tree.flatten((1, 2))[1], [1, 2, 3])


def test_a_registered_class_is_differentiated():
    class Spring:
        def __init__(self, stiffness):
            self.stiffness = stiffness

    tree.register(Spring, lambda s: ([s.stiffness], None), lambda _, children: Spring(*children))
    assert fg.grad(lambda s: s.stiffness**2)(Spring(3.0)).stiffness == 6
    with pytest.raises(ValueError, match="already registered"):
        tree.register(Spring, None, None)


def test_ravel_restores_shapes_and_dtypes_in_fresh_arrays():
    vector, unravel = tree.ravel({"a": np.ones((2, 2), np.float32), "b": 2, "c": np.zeros(0)})
    np.testing.assert_array_equal(vector, [1.0, 1, 1, 1, 2], strict=True)
    back = pickle.loads(pickle.dumps(unravel))(vector + 0.5)
    np.testing.assert_array_equal(back["a"], np.full((2, 2), 1.5, np.float32), strict=True)
    assert back["b"] == 2.5 and back["c"].shape == (0,)
    vector, unravel = tree.ravel([np.ones(2)])
    assert not np.shares_memory(unravel(vector)[0], vector)


def test_ravel_refuses_bad_input():
    with pytest.raises(ValueError, match=r"shape \(2,\), not \(3,\)"):
        tree.ravel((1.0, 2.0))[1](np.ones(3))
    with pytest.raises(TypeError, match=r"tree\[1\]"):
        tree.ravel([1.0, "two"])


def test_ravel_and_unravel_are_differentiable():
    point = {"w": np.array([[1.0, 2.0]]), "b": 3.0}
    slope = fg.grad(lambda p: np.sum(tree.ravel(p)[0] ** 2))(point)
    assert slope["w"].tolist() == [[2, 4]] and slope["b"] == 6
    vector, unravel = tree.ravel(point)
    assert fg.grad(lambda v: unravel(v)["b"] * unravel(v)["w"][0, 1])(vector).tolist() == [2, 0, 3]
