"""What reverse mode saves for each step, and how much of an array a step touches."""

import math

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.frontend.staging.stage import Input, stage
from funcgrad.ir import prune, type_of

STEPS, LARGE = 7, 1000


def gradient_program(f, *args):
    slope = fg.grad(f, tuple(range(len(args))))
    return prune(stage(slope, [Input(type_of(x)) for x in args], lambda xs: (xs, {})).program)


def equations(program):
    for equation in program.equations:
        yield equation
        for inner in equation.subprograms():
            yield from equations(inner)


def scans(program):
    return [each for each in equations(program) if each.primitive.name == "scan"]


def saved_rows(program):
    """The shape of a row of each stack that an outermost scan writes and another reads."""
    loops = [each for each in program.equations if each.primitive.name in ("scan", "while")]
    read = {id(x) for loop in loops for x in loop.operands}
    stacks = [y for loop in loops for y in loop.outputs[loop.params["num_carry"] :]]
    return sorted(y.type.row.shape for y in stacks if id(y) in read)


def names(program):
    return [each.primitive.name for each in equations(program)]


def test_a_cheap_body_saves_its_carry_and_neither_constants_nor_xs():
    def simulate(start, weights, xs):
        def step(y, x):
            for _ in range(3):
                y = np.sin(y * np.exp(weights)) * np.roll(y, 1) + x * y
            return y, None

        return np.sum(fg.scan(step, start, xs)[0])

    program = gradient_program(simulate, np.ones(LARGE), np.ones(LARGE), np.ones((STEPS, LARGE)))
    assert saved_rows(program) == [(LARGE,)]
    assert all("exp" not in names(loop.params["body"]) for loop in scans(program))


def test_a_linear_body_saves_nothing():
    def simulate(start):
        return np.sum(fg.fori_loop(0, STEPS, lambda i, y: 0.5 * y + np.roll(y, 1), start))

    assert saved_rows(gradient_program(simulate, np.ones(LARGE))) == []


def test_a_carry_that_never_changes_is_not_stacked():
    def simulate(weights):
        return fg.fori_loop(
            0, STEPS, lambda i, c: (c[0], np.sum(np.sin(c[0] * c[1]))), (weights, 1.0)
        )[1]

    assert [math.prod(row) for row in saved_rows(gradient_program(simulate, np.ones(LARGE)))] == [1]


def test_a_stacked_result_serves_as_the_residual():
    def simulate(start):
        return np.sum(fg.scan(lambda y, _: (np.exp(-y),) * 2, start, length=STEPS)[1])

    forward, _ = scans(gradient_program(simulate, np.ones(LARGE)))
    assert len(forward.outputs) == 2


def test_a_large_product_is_saved_and_not_repeated():
    def simulate(start, matrix):
        return np.sum(fg.fori_loop(0, STEPS, lambda i, h: np.tanh(matrix @ h), start))

    program = gradient_program(simulate, np.ones(300), np.ones((300, 300)))
    assert saved_rows(program) == [(300,), (300,)]
    assert names(program).count("contract") == 3  # forward, and one for each cotangent


def test_a_callback_is_not_repeated():
    calls = []

    def simulate(start):
        def body(i, y):
            held = fg.stop_gradient(y)
            return np.sin(y) * fg.pure_callback(lambda y: calls.append(y) or y, held, held)

        return fg.fori_loop(0, STEPS, body, start)

    fg.grad(simulate)(1.0)
    assert len(calls) == STEPS


def update(i, y, data):
    y[i] = np.sin(y[i - 1]) * np.exp(data)[i]
    return y


def guarded(i, y, data):
    def assign(y):
        y[i] = np.sin(y[i - 1]) * data[i]
        return y

    return fg.cond(data[i] > 0, assign, lambda y: y, y)


def counted(body):
    return lambda y, data: fg.fori_loop(1, STEPS, lambda i, y: body(i, y, data), y)


def nested(y, data):
    return fg.fori_loop(
        0, 3, lambda j, y: counted(lambda i, *rest: update(i + j, *rest))(y, data), y
    )


def banded(y, data):
    def row(i, y, data):
        y[i] = fg.fori_loop(0, STEPS, lambda j, total: total + y[i - j] * data[j], 0.0)
        return y

    return counted(row)(y, data)


def read_after_writing(i, y, data):
    def read_back(y):
        y[i] += data[i]
        return y, np.sin(y[i])

    y, y[i - 1] = fg.cond(data[i] > 0, read_back, lambda y: (y, 0.0), y)
    return y


def unbounded(y, data):
    def body(state):
        return state[0] + 1, update(*state, data)

    return fg.while_loop(lambda state: state[1][state[0]] > 0, body, (1, y))[1]


@pytest.mark.parametrize(
    ("loop", "inner_steps"),
    [
        (counted(update), 1),
        (counted(guarded), 1),
        (counted(read_after_writing), 1),
        (nested, STEPS),
        (banded, STEPS),
        (unbounded, 1),
    ],
    ids=["fori_loop", "cond", "read_after_writing", "nested", "banded", "while_loop"],
)
def test_an_indexed_step_saves_and_touches_a_few_elements(loop, inner_steps):
    program = gradient_program(lambda *xs: np.sum(loop(*xs)), np.ones(LARGE), np.ones(LARGE))
    # A step reads y[i - 1] and data[i], and has its index and perhaps a condition.
    assert 0 < sum(map(math.prod, saved_rows(program))) <= 4 * inner_steps
    inside = [each for loop in scans(program) for each in equations(loop.params["body"])]
    large = [each for each in inside if any(y.size >= LARGE for y in each.outputs)]
    assert {each.primitive.name for each in large} <= {"scatter", "scan", "cond"}
    # Each update goes into an array that exists, and not into fresh zeros.
    assert not any(isinstance(x, np.ndarray) and x.size >= LARGE for e in large for x in e.operands)


def test_checkpoint_saves_one_state_for_each_stretch():
    def simulate(wrap):
        def stretch(y, _):
            return fg.fori_loop(0, 100, lambda i, y: np.sin(matrix @ y), y), None

        return lambda y: np.sum(fg.scan(wrap(stretch), y, length=STEPS)[0])

    matrix = np.eye(300)
    assert saved_rows(gradient_program(simulate(lambda f: f), np.ones(300))) == [(100, 300)]
    assert saved_rows(gradient_program(simulate(fg.checkpoint), np.ones(300))) == [(300,)]
