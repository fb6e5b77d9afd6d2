import numpy as np
import pytest

from funcgrad import primitives as p
from funcgrad.autodiff import backpropagate, jvp_program, linearize_program, transpose_program
from funcgrad.ir import (
    ArrayType,
    Program,
    Trace,
    TracingError,
    UnknownValueError,
    Var,
    check_program,
    evaluate,
    prune,
    record,
    value_of,
)

VECTOR = ArrayType((3,), np.dtype(float))


def program_of(function, count=1):
    return record(lambda *xs: [y.operand for y in function(*map(p.Term, xs))], [VECTOR] * count)


def names(program):
    return [equation.primitive.name for equation in program.equations]


def guarded(x):
    p.check((x > 0).operand, ValueError, "must be positive")
    np.cos(x)
    return [np.exp(x)]


def test_pruning_keeps_checks_and_drops_dead_code():
    program = prune(program_of(guarded))
    assert names(program) == ["greater", "check", "exp"]
    with pytest.raises(ValueError, match=r"test_programs.py:\d+: must be positive"):
        evaluate(program, [-np.ones(3)])


def test_the_checker_finds_undefined_and_mistyped_variables():
    program = program_of(lambda x: [-x])
    with pytest.raises(AssertionError, match="not defined"):
        check_program(Program((), program.equations, program.outputs))
    wrong = program.equations[0]._replace(outputs=(Var(VECTOR._replace(shape=())),))
    with pytest.raises(AssertionError, match="gives"):
        check_program(Program(program.inputs, (wrong,), wrong.outputs))


def test_an_inner_trace_captures_outer_variables_as_leading_inputs():
    with Trace() as outer:
        x = outer.new_input(VECTOR)
        with Trace() as inner:
            program, captured = inner.finish([p.subtract(inner.new_input(VECTOR), x)])
    assert captured == [x]
    assert evaluate(program, [np.ones(3), np.zeros(3)])[0].tolist() == [-1] * 3
    with pytest.raises(TracingError, match="used after"):
        p.negative(x)


def test_values_need_origins():
    with Trace() as trace:
        known, unknown = trace.new_input(VECTOR, np.ones(3)), trace.new_input(VECTOR)
        assert value_of(p.add(known, known)).tolist() == [2] * 3
        with pytest.raises(UnknownValueError):
            value_of(p.add(known, unknown))


def test_zero_tangents_are_absent():
    program = program_of(lambda x, y: [x + y, np.sin(y), x > y], 2)
    jvp = jvp_program(program, (True, False))
    assert jvp.live == (True, False, False)
    assert names(jvp.program) == names(program)
    assert jvp_program(program, (True, False)) is jvp


def test_checks_stay_in_the_forward_part():
    split = linearize_program(program_of(guarded), (True,))
    assert "check" in names(split.known) and names(split.linear) == ["scale"]


def test_inputs_outputs_constants_and_views_of_them_are_not_saved():
    def function(x):
        table = p.Term(p.transpose(np.arange(9.0).reshape(3, 3), (1, 0)))
        wide = p.Term(p.broadcast(x.operand, (3, 3)))
        return [wide * table, wide * wide, np.exp(x)]

    split = linearize_program(program_of(function), (True,))
    check_program(split.linear)
    assert len(split.known.outputs) == 3


def test_a_small_window_is_saved_rather_than_its_array():
    def function(x):
        first = p.Term(p.take_window(x.operand, (range(1),)))
        return [first * first]

    split = linearize_program(program_of(function), (True,))
    assert [type.shape for type in split.linear.input_types] == [(1,), (3,)]


def test_a_read_transposes_to_an_update_of_the_sum_so_far():
    program = record(lambda x: [p.gather(x, [np.array(1)], (0,))], [VECTOR])
    assert names(transpose_program(program, (True,), (True,), (True,)).program) == ["scatter"]
    total = p.Accumulator(VECTOR, np.ones(3))
    backpropagate(program, [total], [np.array(5.0)])
    assert total.value.tolist() == [1, 6, 1]


def test_derived_equations_keep_their_lines():
    def function(x):
        y = np.sin(x)
        return [np.exp(y)]

    program = program_of(function)
    linear = linearize_program(program, (True,)).linear
    flags = (False,) * (len(linear.inputs) - 1) + (True,)
    lines = [each.source for each in transpose_program(linear, flags, (True,)).program.equations]
    assert lines == [each.source for each in reversed(program.equations)]
    assert lines[0].line == lines[1].line + 1
