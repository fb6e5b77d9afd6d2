"""What a rolled loop or a joined branch copies keeps its identity, its type and later writes."""

import copy
import functools
import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.frontend.tracer.state import state
from funcgrad.options import using_options

N = 6
POINTS = np.array([[0.3, 0.8, 0.4, -1.3, 0.9, 0.5], [-0.6, 0.2, -0.1, 0.7, -0.4, -1.1]])


def check(f):
    """Gives the text of the program that `jit` would make if the loops were long."""
    with using_options(most_unrolled=0, most_plain=0), state.having(is_for_jit=True):
        program = fg.trace(f)(POINTS[0])
    for x in POINTS:
        with fg.disable_jit():
            assert_allclose(program(x), f(x), rtol=1e-12)
    return str(program)


@dataclass(frozen=True)
class Body:
    mass: float
    place: float


@pytest.mark.parametrize(
    ("make", "place"),
    [
        (lambda x, k: x[k], lambda item: item),
        (lambda x, k: x[k] * np.ones(2), np.sum),
        (lambda x, k: np.array([k, 1.0]), np.sum),
        (lambda x, k: (k, x[k]), lambda item: item[1]),
        (lambda x, k: [x[k], x[0]], lambda item: item[0]),
        (lambda x, k: Body(k, x[k]), lambda item: item.place),
    ],
)
def test_a_body_does_not_act_on_itself(make, place):
    def energy(x):
        bodies, total = [make(x, k) for k in range(N)], 0.0
        for a in bodies:
            for b in bodies:
                if a is not b:
                    total += x[0] * place(a) * place(b)
        return total

    check(energy)


def winner(x):
    first, second = x[:2] * 2, x[2:4] * 2
    best = first if x[0] > 0 else second
    return x[1] if best is first else x[2]


def steps_before_a_change(x):
    u = start = x * 2
    count = 0
    for value in x:
        count += u is start
        if value > 0.5:
            u = u * 2
    return count


def sentinels(x):
    best = math.inf if x[0] > 0 else x[1]
    total = x[2] if best is math.inf else x[3]
    for value in [1.0, np.nan, 2.0, 3.0, np.nan, 4.0]:
        if value is not np.nan:
            total += value
    return total


def false_or_a_number(x):
    found = False if x[0] > 0 else x[1]
    return x[2] if found is False else x[3]


def types_of_items(x):
    total = 0.0
    for item in [1, 2.5, 3, 4.5, 5, 6]:
        total += x[0] * item if isinstance(item, int) else x[1]
    return total + (type(0 if x[0] > 0 else x[1]) is int)


def long_ints_among_floats(x):
    return sum(x[0] * (item % 10) for item in [10**17 + 1, 2, 0.5, 3, 2, 1])


def fills_a_row_that_it_has_appended(x):
    table = []
    for value in x:
        row = [0.0, 0.0]
        table.append(row)
        row[0] = value
    return np.array(table)


def fills_a_row_that_it_has_stored(x):
    table = [[x[0], x[1]] for _ in range(N)]
    for k in range(N):
        table[k] = row = [0.0, 0.0]
        row[0] = x[k]
    return np.array(table)


def fills_a_row_after_the_loop(x):
    table, last = [[value, 2 * value] for value in x], [x[0], x[1]]
    table.append(last)
    last[0] = x[5]
    return np.array(table)


def writes_to_the_row_that_it_reads(x):
    table, total = [[x[0], x[1]], *([x[2], x[k]] for k in range(5))], 0.0
    for row in table:
        table[3][0] += 1
        total += row[0]
    return total


def groups(x):
    found = [[], []]
    for value in x:
        found[0].append(value)
        found[1].append(value**2)
    return found


def sorts_by_length(x):
    lists = [*groups(x), [x[0], x[1]]]
    shortest = sorted(lists, key=len)[0]
    lists.sort(key=len, reverse=True)
    return len(shortest) + 10 * len(lists[0])


def extends_in_place(x):
    items = alias = [x[0]]
    items += groups(x)[0]
    return np.array(alias)


def copies_and_compares(x):
    first, second = lists = groups(x)
    copy.copy(first).append(x[0])
    pairs = sum(a is b for a in lists for b in lists)
    return np.array([len(first), pairs, lists == groups(x), id(second) == id(lists[1])])


def matches(x):
    match groups(x)[0]:
        case [first, *_]:
            return first
    return x[5]


def zip_takes_one_more(x):
    items, total = iter(np.tile(x, 2)), 0.0
    for value, k in zip(items, range(N + 1), strict=False):
        total += k * value
    return total + next(items)


def memoises(x):
    @functools.cache
    def term(k):
        return x[k] if k < 2 else term(k - 1) * term(k - 2)

    return sum(value * term(4) for value in x)


def adds_to_an_array_of_rank_zero(x):
    first = np.where(x[0] > 0, x[1], x[2])
    picked = first if x[0] > 0 else 1.0
    picked += x[1]
    return first + max(2**60 + 1, x[0]) % 2


def sets_a_shape(x):
    grid, total = np.arange(6.0), 0.0
    for value in x:
        grid.shape = (2, 3) if grid.ndim == 1 else (6,)
        total += len(grid) * value
    return total


@pytest.mark.filterwarnings("ignore:Setting the shape")
@pytest.mark.parametrize(
    "f",
    [
        *(winner, steps_before_a_change, sentinels, false_or_a_number, types_of_items),
        *(long_ints_among_floats, fills_a_row_that_it_has_appended, fills_a_row_that_it_has_stored),
        *(fills_a_row_after_the_loop, writes_to_the_row_that_it_reads, sorts_by_length),
        *(extends_in_place, copies_and_compares, matches, zip_takes_one_more, sets_a_shape),
        *(memoises, adds_to_an_array_of_rank_zero),
    ],
)
def test_meaning_is_kept(f):
    check(f)


MOVES = [(0, 1), (2, 0.5)]


def picks_a_tuple(x):
    step, weight = MOVES[int(x[0] > 0)]
    return np.outer(x, x)[[(0, 1), (2, 3)][step // 2]] + weight * x[step]


def picks_a_list(x):
    row = [[1.0, 2.0], [3.0, 4.0]][int(x[0] > 0)]
    return np.array(row + row)


def means_of_what_may_be_nothing(x):
    total = 0.0
    for large in x[x > 0.75], [value for value in x if value > 0.75]:
        try:
            total += sum(large) / len(large)
        except ZeroDivisionError:
            total += x[0]
    return total


@pytest.mark.parametrize("f", [picks_a_tuple, picks_a_list, means_of_what_may_be_nothing])
def test_what_only_the_run_knows_keeps_its_type(f):
    check(f)


@pytest.mark.parametrize("make", [np.array, list])
def test_a_write_to_an_item_that_may_have_been_picked_is_refused(make):
    def f(x):
        rows = [make([1.0, 2.0]), make([3.0, 4.0])]
        row = rows[int(x > 0)]
        rows[1][0] = 9.0
        return row[0]

    with pytest.raises(fg.TracingError):
        fg.jit(f)(1.0)


@pytest.mark.parametrize(("first", "dtype"), [(0.1, "f4"), (0, "f4"), (0, "i4"), (200, "u1")])
def test_a_list_that_starts_with_a_python_number_makes_a_wide_array(first, dtype):
    def f(x):
        items = [first]
        for value in (abs(x) * 90).astype(dtype):
            items.append(value)
        return np.array(items) * 2, items[-1]

    with using_options(most_unrolled=0), state.having(is_for_jit=True):
        program = fg.trace(f)(POINTS[0])
    for found, expected in zip(program(POINTS[1]), f(POINTS[1]), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def mean_of_the_large(x):
    total = count = 0
    for value in x:
        if value > 0.75:
            total, count = total + value, count + 1
    try:
        return total / count
    except ZeroDivisionError:
        return x[0]


def counts_truths(x):
    count = 0
    for k in range(N):
        count += (k > 1 or x[k] > 0) + (k > 2)
    return count


def pixels(x):
    total = 0
    for pixel in (abs(x) * 90).astype(np.uint8):
        total += int((pixel if pixel > 150 else 300) + 100) + int(max(pixel, 150) * 2)
    return total


def least_index(x):
    best = 10**12
    for index in (abs(x) * 9).astype(np.int32):
        best = index if index < 10 else best
    return best


def alternates(x):
    return sum((-1) ** (k - 3) * x[k % N] for k in range(100))


def sums_bytes(x):
    return sum(np.full(N, 200, np.uint8)[: 4 + int(x[0] > 0)] + np.uint8(x[1] > 0))


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("f", [mean_of_the_large, counts_truths, pixels, least_index, alternates])
def test_pythons_numbers_stay_pythons_in_a_rolled_loop(f):
    with using_options(fewest_independent_steps=10**9):
        assert "scan(" in check(f)


@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_the_sum_of_a_slice_keeps_a_narrow_dtype():
    check(sums_bytes)


def test_a_power_of_an_int_that_may_be_a_fraction_is_refused():
    with pytest.raises(fg.TracingError, match="Make the base a float"):
        fg.fori_loop(0, 9, lambda k, x: x + 2 ** (int(x) - 3), 1.0)


def test_an_identity_that_only_the_run_knows_is_refused():
    def f(x):
        u = start = x * 2
        while u.sum() < 100:
            u = u + 1
        return u is start

    with pytest.raises(fg.TracingError):
        fg.jit(f)(POINTS[0])


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_a_handler_catches_a_division_among_many_mixed_types():
    def f(x):
        gain = loss = peak = low = 0
        for value in x:
            gain, loss = (gain + value, loss) if value > 0 else (gain, loss - value)
            peak, low = value if value > peak else peak, value if value < low else low
        try:
            return (gain + peak) / (loss - low)
        except ZeroDivisionError:
            return x[0]

    check(f)
    assert fg.jit(f)(abs(POINTS[0])) == f(abs(POINTS[0]))
