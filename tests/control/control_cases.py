"""Functions of a vector of four, written over either funcgrad's control flow or Python's."""

import numpy as np

import funcgrad as fg


class Python:
    """The control flow as plain Python, which is its specification."""

    @staticmethod
    def scan(f, init, xs=None, length=None, reverse=False):
        carry, ys = _copied(init), {}
        rows = range(len(fg.tree.leaves(xs)[0]) if length is None else length)
        for k in reversed(rows) if reverse else rows:
            carry, y = f(carry, fg.tree.map(lambda x, k=k: x[k], xs))
            ys[k] = _copied(y)
        return carry, fg.tree.map(lambda *y: np.stack(y), *(ys[k] for k in rows))

    @staticmethod
    def fori_loop(lower, upper, body, value):
        value = _copied(value)
        for i in range(lower, upper):
            value = body(i, value)
        return value

    @staticmethod
    def while_loop(holds, body, value, max_steps=None):
        value = _copied(value)
        while holds(value):
            value = body(value)
        return value

    @staticmethod
    def cond(pred, true_fun, false_fun, *operands):
        return (true_fun if pred else false_fun)(*_copied(operands))

    @staticmethod
    def switch(index, branches, *operands):
        return branches[np.clip(index, 0, len(branches) - 1)](*_copied(operands))

    checkpoint = jit = staticmethod(lambda fun: fun)


def _copied(value):
    return fg.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, value)


# Between them, the points take every branch and different numbers of steps, none included.
POINTS = np.array([[0.35, -0.7, 1.1, 0.5], [0.85, 0.4, -0.6, 1.3], [-0.45, 0.9, 0.2, -1.2]])
CASES = []


def case(function):
    CASES.append(function)
    return function


def count(x):
    return np.floor(5 * x[0] + 1).astype(int)


@case
def scan_of_trees(flow, x):
    def step(state, row):
        a, b = state["a"], state["b"]
        state = {"a": np.sin(a * row[0] + b), "b": b * x[1] + np.sum(a), "n": state["n"] + 1}
        return state, (a * row[1], state["n"], None)

    end, (ys, ns, _) = flow.scan(step, {"a": x[:2], "b": 0.5, "n": 0}, (x, np.arange(4.0)))
    return ys.T @ (x * ns) + end["b"]


@case
def scan_in_reverse(flow, x):
    end, ys = flow.scan(lambda c, row: (np.tanh(c * row + 1), c), x[0], x**2, reverse=True)
    return ys * np.arange(4) + end


@case
def tangent_that_moves_through_carries(flow, x):
    def step(state, _):
        a, b, c, reset = state
        return (b * 1.5 + reset, np.cos(c), c * a, 1.0), a

    end, ys = flow.scan(step, (0.3, 0.2, x[0], x[1]), length=4)
    return ys + sum(end)


@case
def one_value_in_every_role(flow, x):
    def step(state, rows):
        carried = state[0] * rows[0] + np.exp(x) * rows[1] * state[1]
        return (carried, state[1]), (carried, carried, x)

    (end, _), ys = flow.scan(step, (x, x), (x, x))
    return end + ys[0][1] * ys[1][2] * ys[2][3]


@case
def indexed_updates(flow, x):
    def body(i, y):
        y[i] = np.sin(y[i - 1]) * y[i] + np.exp(x)[i]
        return y

    return flow.fori_loop(0, 4, body, x) * x


@case
def traced_bounds(flow, x):
    return flow.fori_loop(1, count(x), lambda i, y: np.sin(y * x[i - 1]) + i, x)


@case
def newton_root(flow, x):
    target = 1 + 20 * x[0] ** 4 + x[1:] ** 2
    unfinished = lambda y: np.max(abs(y * y - target)) > 0.05  # noqa: E731
    return flow.while_loop(unfinished, lambda y: (y + target / y) / 2, target, max_steps=50)


@case
def while_in_scan(flow, x):
    def step(total, row):
        grown = flow.while_loop(lambda y: y < 2, lambda y: y * 1.7 + x[0] ** 2, total**2 + row**2)
        return np.sin(grown), grown

    return flow.scan(step, 0.1, x)[1]


@case
def loops_in_while(flow, x):
    def body(state):
        k, y = state
        y = flow.fori_loop(0, k, lambda i, y: np.cos(y) * x, y)
        return k + 1, flow.scan(lambda c, row: (c * row + x[2], np.sin(c)), x[1], y)[1]

    return flow.while_loop(lambda state: state[0] < count(x) - 1, body, (0, x))[1]


@case
def branches_with_narrow_domains(flow, x):
    return flow.cond(x[1] > 0, lambda y: np.sqrt(x[1]) * y, lambda y: np.log(-x[1]) + y**3, x)


@case
def switch_with_a_constant_branch(flow, x):
    branches = [lambda y: (np.ones(4), 2.0), lambda y: (y, y[0] ** 3), lambda y: (np.exp(y), x[3])]
    vector, factor = flow.switch(count(x) - 1, branches, x)
    return vector * factor


@case
def update_in_a_branch_in_a_loop(flow, x):
    def body(i, y):
        def assign(y):
            y[i + 1] *= np.sin(y[i]) + x[i]
            return y

        return flow.cond((x[i] > 0) & (i < 3), assign, lambda y: y, y)

    return flow.fori_loop(0, 4, body, x)


@case
def singular_solve_in_the_untaken_branch(flow, x):
    def step(y, row):
        matrix = np.maximum(row, 0) * (np.eye(4) + np.outer(x, x))
        return flow.cond(row > 0, lambda: np.tanh(np.linalg.solve(matrix, y)), lambda: y * x), None

    return flow.scan(step, x, x)[0]


@case
def endless_loop_in_the_untaken_branch(flow, x):
    def grow():
        return flow.while_loop(lambda y: y < 3, lambda y: y + np.tanh(y) * x[0], x[0])

    return flow.cond(x[0] > 0, grow, lambda: x[1] ** 2) * x


@case
def checkpointed_stretches(flow, x):
    @flow.checkpoint
    def stretch(y, row):
        y = flow.fori_loop(0, 2, lambda i, y: np.sin(y * row) + x[i], y)
        return flow.fori_loop(0, count(x), lambda i, y: np.cos(y), y), np.sum(y)

    end, ys = flow.scan(stretch, x, x)
    return flow.checkpoint(lambda a, *, b: np.tanh(a * b))(end, b=ys)


@case
def tape_behind_a_call(flow, x):
    grow = flow.jit(lambda x: flow.while_loop(lambda y: y @ y < 9, lambda y: y * 1.3 + x**3, x))
    return np.sin(grow(x))


@case
def triangle_of_updates(flow, x):
    def outer(i, y):
        def inner(j, y):
            y[i] += np.sin(y[j]) * y[i - j - 1]
            return y

        return flow.fori_loop(0, i, inner, y)

    return flow.fori_loop(0, np.minimum(count(x), 4), outer, x)


@case
def tapes_in_both_branches_of_a_while(flow, x):
    def body(state):
        k, y = state
        counted = lambda: flow.fori_loop(0, k + 1, lambda i, y: np.sin(y) * x[i] + 0.5, y)  # noqa: E731
        grown = lambda: flow.while_loop(lambda y: y < 1.5, lambda y: y * y + 0.4 + x[3] ** 2, y)  # noqa: E731
        return k + 1, flow.cond(x[k] > 0.38, counted, grown)

    return flow.while_loop(lambda state: state[0] < count(x) % 5, body, (0, x[2]))[1] * x


@case
def tapes_of_tapes_behind_a_call(flow, x):
    @flow.jit
    def row(i, y):
        return flow.fori_loop(0, i, lambda j, y: np.cos(y * x[j]), y)

    return flow.jit(lambda x: flow.fori_loop(0, count(x) % 4, row, x))(x)


@case
def one_tape_read_by_every_step(flow, x):
    def power(z):
        return flow.fori_loop(0, count(x), lambda _, y: np.sin(y) * z, z)

    def slope(z, direction):  # by a complex step where there is no funcgrad
        if flow is Python:
            return power(z + 1e-30j).imag / 1e-30 * direction
        return pullback(direction)[0]

    pullback = None if flow is Python else fg.vjp(power, x[1])[1]

    def step(y, row):
        return flow.cond(row > 0, lambda: np.tanh(slope(x[1], y + row)), lambda: y * row), y

    end, ys = flow.scan(step, x[2], x)
    return ys + slope(x[1], end)
