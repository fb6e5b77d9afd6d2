"""Plain Python loops, rolled or not, against the plain call and its differences."""

import contextlib
import functools
import itertools
import math
from collections import deque, namedtuple
from dataclasses import dataclass, replace

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.frontend.tracer.state import state
from funcgrad.options import using_options

N = 12
DATA = np.random.default_rng(0).normal(size=N)
TABLE = np.random.default_rng(1).normal(size=(N, 3))
STARTS = np.array([0, 2, 2, 5, 9, 10, 12])
POINTS = [np.array([0.3, 0.8]), np.array([-0.45, 0.15]), np.array([1.4, -0.6])]
ROLLED, UNROLLED = [], []


def rolls(f):
    ROLLED.append(f)
    return f


def may_unroll(f):
    UNROLLED.append(f)
    return f


def traced(f, *args):
    """The program that `jit` would compile if the loops were long. It is interpreted."""
    eagerly = using_options(most_unrolled=0, most_plain=0, fewest_independent_steps=10**9)
    with eagerly, state.having(is_for_jit=True):
        return fg.trace(f)(*args)


def check(f):
    """Gives the text of the program, once it agrees with Python."""
    program, v = traced(fg.value_and_grad(f), POINTS[0]), np.array([0.6, -0.7])
    for p in POINTS:
        with fg.disable_jit():
            value, slope = program(p)
        assert_allclose(value, f(p), rtol=1e-12, atol=1e-14)
        assert_allclose(slope @ v, (f(p + 1e-6 * v) - f(p - 1e-6 * v)) / 2e-6, rtol=1e-5, atol=1e-7)
    return str(traced(f, POINTS[0]))


# What a loop goes through


@rolls
def over_ranges(p):
    total = 0
    for i in range(N - 1, 0, -2):
        for j in numba.prange(i // 2, i):
            total += np.sin(p[0] * DATA[j] + i)
        for j in reversed(range(1, i, 3)):
            total = total * p[1] + j
    return total + i


@rolls
def over_bounds_from_data(p):
    total = 0.0
    for row in range(len(STARTS) - 1):
        inner = 1.0
        for k in range(STARTS[row], STARTS[row + 1]):
            inner = inner * p[0] + DATA[k]
        total += np.sin(inner) * p[1]
    return total


@rolls
def over_a_traced_step(p):
    total = 0.0
    for step in range(1, 7):
        for k in range(0, N, step):
            total = np.sin(total) + p[0] * DATA[k]
    return total * p[1]


@rolls
def over_arrays(p):
    total = 0.0
    for k, (x, (a, b, c)) in enumerate(zip(reversed(DATA * p[0]), TABLE, strict=True), 3):
        total = np.cos(total) + k * x + a * b * c * p[1]
    return total + x + k


@rolls
def over_lists(p):
    total = 0.0
    for (i, weight), x in zip([(k, 0.1 * k) for k in range(9)], reversed(list(DATA)), strict=False):
        total = total * p[0] + DATA[i] * weight + x * p[1]
    return total


@rolls
def over_grids(p):
    total = 0.0
    for i, j in np.ndindex(TABLE.shape):
        total = np.sin(total) + p[0] * TABLE[i, j]
    for (_, j), x in np.ndenumerate(TABLE):
        total = np.sin(total) + j * x
    for i, j in itertools.product(range(3), [2, 1]):
        total = np.sin(total) + p[1] * TABLE[i, j]
    return total


@rolls
def over_what_it_writes(p):
    y = DATA.copy()
    for k, x in enumerate(y):
        y[(k + 1) % N] += p[0] * x
    for row in (table := TABLE * p[1]):
        row[1:] += row[0]
    return y @ y + np.sum(table**2)


@rolls
def over_a_count(p):
    x = 0.0
    for k in itertools.count(1):
        x += (1 + p[0] ** 2) / k
        if x > 3:
            return x * p[1] + k


@rolls
def over_what_may_be_empty(p):
    total = 0.0
    for i in range(N):
        last = None
        for x in DATA[:i]:
            last = x * p[0] if last is None else last * p[1] + x
        total += 0 if last is None else last
    return total


@rolls
def over_maps(p):
    total = sum(map(lambda x, k: np.sin(x * p[0]) * k, DATA, range(N)))
    for factor in itertools.repeat(p[1], N):
        total = np.cos(total * factor)
    total += functools.reduce(lambda y, x: y * p[0] + x, DATA)
    total += np.fromiter((x * p[0] for x in DATA), float) @ np.array(list(map(np.sin, DATA * p[1])))
    return total + math.prod(1 + x * p[1] for x in DATA)


@rolls
def over_keys(p):
    rates, total = {7: 0.1, 1: p[1], 4: 0.7}, 0
    for k in range(N):
        total = total * p[0] + rates[k % 3 * 3 + 1]
    return total


@may_unroll
def over_other_things(p):
    total = 0.0
    for name, x in {"a": 1.0, "bc": 2.0, "d": 3.0, "ef": 4.0, "g": 5.0}.items():
        total += len(name) * x * p[0]
        if total > 2:
            break
    for x in (x * x for x in deque(DATA)):
        total += x if x > p[1] else -p[1]
    return total


@may_unroll
def shares_an_iterator(p):
    items, total = iter(DATA * p[0]), 0.0
    for a, b in zip(items, items, strict=True):
        total += a * b
    items = iter(DATA)
    for a in items:
        total += a * next(items) * p[1]
    return total


@rolls
def goes_on_with_an_iterator(p):
    items, total = iter(DATA), 0.0
    first = next(items)
    for x in items:
        total = total * p[0] + x * p[1]
    return total + first + next(items, 7.0)


# Leaving a loop


@rolls
def breaks_and_continues(p):
    total = 0.0
    for x in DATA:
        if x < p[0] - 1:
            continue
        total += x * p[1]
        if total > 0.7:
            total *= 2
            break
    else:
        total -= p[0] ** 2
    return total * x


@rolls
def returns_from_a_nest(p):
    total = 0.0
    for i in range(N):
        for j in range(i):
            total += p[0] * abs(DATA[j]) / 4
            if total > 1:
                return total * p[1] + i
            if j > 6:
                break
    return total


@rolls
def while_with_everything(p):
    x, steps = 0.1 + p[0] ** 2, 0
    while x < 40 and steps < 30 or steps < 2:  # noqa: RUF021
        steps += 1
        if steps % 3 == 0:
            continue
        x *= 1.5 + p[1] ** 2
        if 20 < x < 22:
            break
    else:
        x += p[1]
    return x + steps


@rolls
def whiles_in_whiles(p):
    x, i = 0.0, 0
    while i < 5:
        y = 1.0 + i
        while True:
            y *= 0.4 + 0.1 * np.sin(p[0])
            if y < 0.1:
                break
        x += y * p[1]
        i += 1
    return x


@rolls
def in_blocks(p):
    total = 0.0
    with np.errstate(over="ignore"), contextlib.nullcontext(2.0) as two:
        try:
            for x in DATA:
                with np.errstate(divide="ignore"):
                    total += x * p[0] if x > 0 else two * p[1]
        finally:
            total *= total
    return total


@may_unroll
def leaves_a_block(p):
    total = 0.0
    for x in DATA[:6]:
        with np.errstate(divide="ignore"):
            if x > p[0]:
                break
            total += x * p[1]
    assert np.geterr()["divide"] == "warn"
    return total


@rolls
def catches_its_own(p):
    total = 0.0
    for x in DATA:
        try:
            if x > p[0]:
                raise KeyError
            total += x * p[1]
        except KeyError:
            total *= p[0]
    return total


@may_unroll
def catches_a_helpers(p):
    def search():
        for k in range(6):
            if DATA[k] > p[0]:
                raise LookupError
        return p[0] ** 2

    try:
        return search()
    except LookupError:
        return p[1] ** 3


@may_unroll
def catches_an_index_error(p):
    total = 0.0
    for k in range(N + 3):
        try:
            total += DATA[k] * p[0]
        except IndexError:
            total *= p[1]
    return total


# State


@rolls
def starts_as_none(p):
    total, last, best = 0, None, None
    for x in DATA * p[0]:
        last = x if last is None else p[1] * last + x
        if x > 0.4 and (best is None or x > best):
            best = x
        total += last**2
    return total + (0 if best is None else best)


@rolls
def becomes_an_array(p):
    total = 0
    for row in TABLE:
        total = total * p[0] + row * p[1]
    return total @ total


@rolls
def switches_modes(p):
    mode, x = "up", 0.0
    for _ in range(N):
        if mode == "up":
            x += 0.31 + p[0] ** 2
            if x > 1:
                mode = "down"
        else:
            x -= 0.47 + p[1] ** 2
            mode = "up" if x < 0 else mode
    return x * len(mode)


@rolls
def switches_modes_in_a_nest(p):
    mode, x = "up", 0.0
    for _ in range(N):
        for _ in range(4):
            x = 0.9 * x + p[1]
            if p[0] > 1:
                break
            mode = "down" if mode == "up" else "up"
    return x


@rolls
def stops_being_none_in_a_nest(p):
    x, last = p[0], None
    for i in range(len(STARTS) - 1):
        x += 0.1 if last is None else last
        for k in range(STARTS[i], STARTS[i + 1]):
            x = 0.5 * x + DATA[k] * p[1]
            if x > 0.3:
                last = x / 2
    return x


Pair = namedtuple("Pair", "x v")


@dataclass(frozen=True)
class Frozen:
    x: float
    name: str


class Body:
    def __init__(self, x):
        self.x, self.seen = x, {"hits": 0}

    def step(self, push):
        self.x = np.sin(self.x) + push
        if self.x > 0.5:
            self.seen["hits"] += 1


@rolls
def in_tuples_and_objects(p):
    pair, record, body, box = Pair(1.0, (0, p)), Frozen(0.5, "r"), Body(0.0), [0.0, 1.0]
    for x in DATA:
        pair = Pair(pair.x + 0.1 * pair.v[0], (pair.v[0] - p[0] * pair.x, pair.v[1]))
        record = replace(record, x=record.x * p[1] + x)
        body.step(x * p[0])
        box[0], box[1] = box[1], box[0] * p[1]
    return pair.x + record.x + body.x * body.seen["hits"] + box[0]


@rolls
def in_objects_that_are_replaced(p):
    state, body = [1.0, 0.0], Body(0.3)
    for x in DATA:
        state = [state[0] + p[0] * state[1], state[1] - p[1] * x]
        body = Body(body.x * p[1])
        body.step(x)
    state[0] += 1
    return state[0] * body.x


@rolls
def in_cells(p):
    total = 0.0

    def add(x):
        nonlocal total
        if x > 0:
            total = total * p[0] + x

    for k in range(N):
        add(DATA[k] + sum(p[1] * TABLE[k, j] for j in range(3)))
    return total


@rolls
def swaps_buffers(p):
    old, new = DATA.copy(), np.zeros(N)
    for _ in range(7):
        for i in range(1, N - 1):
            new[i] = p[0] * old[i - 1] + p[1] * old[i + 1]
        old, new = new, old
    old[0] = 3
    return old @ new


@numba.njit
def _bump(array, k, amount):
    array[k] += amount


@rolls
def writes_by_helpers_and_views(p):
    y, counts = np.ones(N), np.zeros(2)
    tail = y[1:]
    for k in range(N - 1):
        _bump(tail, k, y[k] * p[0])
        _bump(counts, 0, 1.0)
        np.add(counts, 0.5, out=counts)
        y *= 1 + p[1] / 10
    return y @ y * counts[0]


@may_unroll
def keeps_another_name(p):
    x = first = np.ones(2)
    for k in range(6):
        x += p
        x = x * 1.5 if k == 3 else x
    return x @ first


@may_unroll
def writes_to_either_array(p):
    a, b = np.zeros(2), np.ones(2)
    for x in DATA[:5]:
        chosen = a if x > p[0] else b
        chosen += p
    return a @ b


@may_unroll
def remembers_a_buffer(p):
    buffer, best = np.zeros(2), np.zeros(2)
    for x in DATA[:6]:
        buffer += p * x
        if x > 0.5:
            best = buffer
    return best @ best


@may_unroll
def shares_a_list(p):
    first = state = [1.0]
    for k in range(6):
        state[0] *= p[0]
        if k == 2:
            state = [p[1]]
    return first[0] + state[0]


@rolls
def deletes_a_variable(p):
    total = 0.0
    for x in DATA:
        scratch = x * p[0]
        total = total * p[1] + scratch
        del scratch
    return total


# Lists that grow and arrays that shrink


@rolls
def keeps_a_history(p):
    x, history, pairs = np.array([1.0, 0.0]), [0], []
    for k in range(N):
        x = x + p * x[::-1]
        history.append(x[0] - history[-1] / 2)
        pairs.append((k, x))
    total = np.mean(np.array(history) ** 2) + sum(history[1:]) + max(history) + len(pairs)
    for k, y in reversed(pairs):
        total += k * y[1]
    return total


@rolls
def keeps_some(p):
    kept = []
    for i in range(N):
        for j in range(i):
            if DATA[j] > p[0]:
                kept.append(DATA[i] * p[1])
    if not kept:
        return p[0]
    last = kept.pop()
    return np.sum(np.array(kept) ** 2) / len(kept) + last + sum(x for x in kept)


@rolls
def keeps_a_history_for_a_while(p):
    xs = [np.ones(2)]
    while xs[-1][0] < 9:
        xs.append(xs[-1] * (1.3 + p**2))
    return np.sum(np.stack(xs)) + len(xs)


@rolls
def may_add_to_a_history(p):
    xs = [1.0]
    while xs[-1] < 9:
        xs.append(xs[-1] * (1.3 + p[0] ** 2))
    if p[1] > 0:
        xs.append(p[1])
    else:
        xs[-1] = p[1] ** 2
    return np.sum(np.array(xs))


@rolls
def keeps_a_stack(p):
    stack, total = [], 0.0
    for x in DATA * p[0]:
        while stack and stack[-1] < x:
            total += stack.pop() * p[1]
        stack.append(x)
    return total


@rolls
def in_comprehensions(p):
    rows = [[np.sin(p[0] * i + j) for j in range(N)] for i in range(N)]
    chosen = np.array([x * p[1] for x in DATA if x > p[0]])
    arrays = list(row * p[1] for row in TABLE)  # noqa: C400
    total = np.sum(np.array(rows) @ DATA) + rows[2][3] + np.sum(chosen) + np.sum(np.vstack(arrays))
    return total + len([i for i in range(N) for _ in range(i)]) * p[0]


@rolls
def writes_to_a_list(p):
    table = [0.0] * N
    for k in range(1, N):
        table[k] = np.cos(table[k - 1]) * p[0] + p[1]
    return table[-1] + table[N // 2]


@rolls
def shrinks(p):
    y = DATA * p[0]
    while len(y) > 1:
        y = np.sin(y[1:]) + p[1] * y[:-1]
    return y[0]


@may_unroll
def keeps_one_array_many_times(p):
    state, history = np.zeros(2), []
    for _ in range(N):
        state += p
        history.append(state)
    return np.sum(np.array(history) ** 2)


@may_unroll
def changes_what_it_kept(p):
    arrays, rows = [], []
    for x in DATA:
        arrays.append(p * x)
        rows.append([p[0], x])
    arrays[3][0] = rows[4][1] = 5.0
    return np.sum(np.array(arrays) * np.array(rows))


@may_unroll
def uses_a_list_as_a_list(p):
    items = [x * p[0] for x in DATA]
    first, *rest = items
    items.insert(0, p[1])
    return first * rest[0] + np.sum(np.array(items + items[::2]) ** 2) + isinstance(items, list)


@may_unroll
def grows_an_array(p):
    y = p[:1]
    for _ in range(N):
        y = np.append(y, y[-1] * p[1] + y[0])
    return np.sum(y)


# Generators


@rolls
def in_generators(p):
    total = sum(np.sin(p[0] * x) for x in DATA if x > p[1])
    total += max(sum(p[0] * TABLE[i, j] * k for j in range(3) for k in range(i)) for i in range(N))
    total += min((x * p[1] for x in DATA if x > 2 * p[0]), default=5.0)
    total += p[0] * any(x > 2 * p[1] for x in DATA) + p[1] * all(x < 3 * p[0] for x in DATA)
    return total + p[0] * min(range(N), key=lambda k: abs(DATA[k] - p[1]))


@rolls
def in_a_generator_function(p):
    def terms():
        x = p[0]
        yield 1.0
        for k in range(N):
            x = np.cos(x) * p[1]
            yield x / (k + 1)

    return sum(terms(), 2)


# Helpers, and decisions that are no jumps


@numba.vectorize
def _soft(x, knee):
    return x * x if x < knee else knee * (2 * x - knee)


@numba.vectorize(["float64(float64)"])
def _series(x):
    total = 0
    for k in range(1, 9):
        total = total * x + 1 / k
    return total


@rolls
def with_vectorized_helpers(p):
    total = np.sum(_soft(TABLE * p[0], DATA[:, None] + p[1]))
    for x in DATA:
        total += _series(x * p[0]) + np.linalg.solve(np.eye(2) * (3 + x) + p, p)[0]
    return total


def _root(x):
    if x < 0:
        return None
    return np.sqrt(x)


@rolls
def decides_inside_a_statement(p):
    total = 0.0
    for k in range(N):
        low, high = sorted([DATA[k], p[0]])
        root = _root(low + 1)
        if root is not None and k not in (2, 5):
            total = total * p[1] + root * high
    return total


@rolls
def catches_in_a_step(p):
    def logarithm(x):
        if x > 1.1:
            raise OverflowError("too large")
        return math.log(x)

    total = 0.0
    for x in DATA:
        try:
            total += logarithm(x + p[0])
        except (OverflowError, ValueError):
            total *= p[1]
    return total


# What must stay Python's own


@rolls
def has_integers_that_stay_small(p):
    total, seed, sign, place = 0.0, 1, 1, 0
    for k in range(N):
        seed = (seed * 1103515245 + 12345) % 2**31
        total += sign * np.sin(p[0] * seed / 2**31) + p[1] * DATA[int(0.7 * k)] * DATA[place]
        sign, place = -sign, place + k % 2
    return total


@may_unroll
def has_big_integers_inside(p):
    total, product = 0.0, 1
    for _ in range(N):
        for j in range(6):
            if p[0] > DATA[j]:
                total += p[1] / product
            product *= 3
    return total


@may_unroll
def has_big_integers(p):
    a, b, total = 1, 1, 0.0
    for k in range(100):
        a, b = b, a + b
        total += p[0] * (b % 7) + p[1] * (3**k % 5)
    return total


@may_unroll
def has_negative_powers(p):
    total = 0.0
    for k in range(N):
        total += p[0] * 2**-k + p[1] * (-1) ** k + 10 ** (3 - k) * p[0]
    return total


@may_unroll
def needs_its_counter(p):
    names, total = {k: str(k) for k in range(N)}, 0.0
    for k in range(N):
        total += p[0] * len(names[k]) + p[1] * k.bit_length() + math.factorial(k % 4)
    for k in range(N):
        total += len(f"{k}") * p[0] + np.sum(np.arange(k) * p[1]) + (k in (2, 3))
    return total


@may_unroll
def needs_a_count_afterwards(p):
    total, count = 0.0, 0
    for x in DATA:
        total += x * p[0]
        count += 2 if x > 0 else 1
    return total + np.sum(np.ones(count) * p[1]) + len("x" * count)


@may_unroll
def draws(p):
    rng, x = np.random.default_rng(1), p[0]
    for _ in range(N):
        x = p[1] * x + rng.normal()
    return x


@may_unroll
def fills_a_set_and_a_deque(p):
    seen, queue, x = set(), deque(), 0.0
    for k in range(N):
        seen.add(len(seen))
        queue.append(k)
        x = x * p[0] + len(seen) * len(queue) * p[1]
    return x


@may_unroll
def changes_what_cannot_be_put_back(p):
    bits, marks, x = np.random.PCG64(1), bytearray(), 0.0
    for d in DATA:
        marks.append(1)
        x = x * p[0] + len(marks) if d > 0 else x + bits.random_raw() % 7 * p[1]
    return x


@may_unroll
def writes_to_other_kinds_of_array(p):
    masked, records, x = np.ma.zeros(2), np.zeros(2, [("a", float)]), 0.0
    for _ in range(N):
        masked += 1
        x = x * p[0] + masked[0]
    for _ in range(N):
        records[0]["a"] += 1
        x = x * p[1] + records["a"][0]
    return x


@may_unroll
def changes_its_list(p):
    items, total = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], 0.0
    for k, x in enumerate(items):
        items[5] = items[5] * p[0]
        total += x * p[1] * k
    return total


@may_unroll
def counts_comparisons(p):
    class Counted:
        count = 0

        def __lt__(self, other):
            self.count += 1
            return True

    counted, total = Counted(), 0.0
    for x in DATA:
        if counted < 1:
            total += x * p[0]
    return total * counted.count + p[1]


@may_unroll
def captures_late(p):
    functions = []
    for k in range(6):
        functions.append(lambda: k * p[0])  # noqa: B023
    return sum(f() for f in functions) + p[1]


@pytest.mark.parametrize("f", ROLLED)
def test_a_loop_is_rolled(f, monkeypatch):
    def length():
        return len(str(traced(f, POINTS[0])).splitlines())

    text = check(f)
    assert "scan(" in text or "while(" in text
    before = len(text.splitlines())
    for name, value in {
        "N": 2 * N,
        "DATA": np.tile(DATA, 2),
        "TABLE": np.tile(TABLE, (2, 1)),
    }.items():
        monkeypatch.setitem(globals(), name, value)
    assert length() <= before + 4


@pytest.mark.parametrize("f", UNROLLED)
def test_meaning_is_kept(f):
    check(f)
