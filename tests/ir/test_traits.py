"""What primitives declare about themselves, against what they do."""

import numpy as np
import pytest
from scipy import special

import funcgrad as fg
from funcgrad.control.loops import LoopParams, fixed_point
from funcgrad.ir import ArrayType, Primitive, bind, record
from funcgrad.ir.traits import Traits, cost_of, is_speculatable
from funcgrad.primitives import ELEMENTWISE
from funcgrad.primitives.special.table import SPECIAL

VECTOR = ArrayType((1000,), np.dtype(float))


def equations(function, *args):
    return {
        each.primitive.name: each for each in fg.trace(function)(*args)._staged.program.equations
    }


def applied(primitive, *types):
    (equation,) = record(lambda *operands: [bind(primitive, *operands)], types).equations
    return equation


def test_every_primitive_declares_traits_that_fit_its_rules():
    for primitive in Primitive.registry.values():
        traits = primitive.traits
        assert isinstance(traits, Traits) and callable(traits.cost), primitive
        if hasattr(primitive, "transpose") and not primitive.multiple_results:
            assert traits.linear, primitive
        if traits.view or traits.in_place:
            assert traits.fusible, primitive
        if traits.effect or traits.opaque:
            assert not traits.speculatable, primitive
        if traits.call:
            assert primitive.multiple_results, primitive


def test_cost_linearity_and_speculation_have_no_default():
    with pytest.raises(TypeError, match="'cost', 'linear', and 'speculatable'"):
        Traits(elementwise=True)


def test_elementwise_functions_are_linear_exactly_where_they_say():
    rng = np.random.default_rng(0)
    for function, primitive in ELEMENTWISE.items():
        if not isinstance(function, np.ufunc) or "d" * function.nin + "->d" not in function.types:
            continue
        if function is np.nextafter:  # it is within a rounding of the identity
            continue
        equation, linear = applied(primitive, *[VECTOR] * function.nin), primitive.traits.linear
        for positions in [{0}, {1}, {0, 1}][: 2 * function.nin - 1]:
            x, y = rng.normal(size=(2, function.nin, 50))
            moves = np.isin(range(function.nin), list(positions))[:, None]
            with np.errstate(all="ignore"):
                at = [function(*np.where(moves, z, x)) for z in (x, y, 3 * x - 2 * y)]
            is_linear = np.allclose(3 * at[0] - 2 * at[1], at[2])
            assert bool(linear and linear(equation, positions)) == is_linear, (primitive, positions)


def test_a_special_function_costs_in_proportion_to_its_elements():
    for primitive in SPECIAL.values():
        small = applied(primitive, VECTOR._replace(shape=(10,)))
        assert cost_of(applied(primitive, VECTOR)) == 100 * cost_of(small), primitive
    factorisation = equations(np.linalg.cholesky, np.eye(100))["cholesky"]
    assert cost_of(equations(special.erf, np.eye(100))["erf"]) < cost_of(factorisation)


def test_speculation_depends_on_types_and_on_nested_programs():
    integers = VECTOR._replace(dtype=np.dtype(np.int64))
    assert is_speculatable(applied(ELEMENTWISE[np.power], VECTOR, VECTOR))
    assert not is_speculatable(applied(ELEMENTWISE[np.power], integers, integers))

    def loop(step):
        return equations(lambda a: fg.fori_loop(0, 3, lambda _, a: step(a), a), np.eye(2))["scan"]

    assert is_speculatable(loop(np.sin))
    assert not is_speculatable(loop(np.linalg.cholesky))


def test_one_accessor_decodes_both_loops():
    def both(a, x, xs):
        x, _ = fg.scan(lambda x, row: (a * x + row, x), x, xs)
        return fg.while_loop(lambda x: x < 9.0, lambda x: a * x, x)

    found = equations(both, 2.0, 1.0, np.ones(3))
    for name, sizes in {"scan": [1, 1, 1, 1], "while": [0, 1, 2, 0]}.items():  # with a flag
        loop = LoopParams.of(found[name].params)
        count, inputs = loop.operands(found[name].operands)
        assert [len(count), *map(len, loop.inputs(inputs))] == sizes
        assert loop.as_params() == found[name].params


def test_a_fixed_point_follows_a_level_along_the_carry():
    assert fixed_point([0, 2, 0, 1], lambda levels: (0, *levels[:-1])) == (0, 2, 2, 2)
