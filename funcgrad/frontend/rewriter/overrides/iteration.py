"""Python's functions that make or consume iterators, in forms whose loops can be rolled."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from types import GeneratorType
from typing import Any

import numpy as np

from .... import control
from ....ir import Operand, current_source, has_derivative, is_real_float
from ...bounded import Bounded
from ...guards import accesses
from ...numpy.support import frozen, standard
from ...tracer.array import TracedArray, is_weak
from ...tracer.choices import chosen, may_join, would_round
from ...tracer.conversion import as_traced, holds_tracer, new_array, operand_as, to_operand
from ...tracer.labelled import Labelled
from ...tracer.narrow_floats import may_keep_wide, wide_of
from ...tracer.operands import select
from ...tracer.overrides import Function, loads_overrides, overrides
from ...tracer.ownership import current
from ...tracer.paths import current_path, doubt_zeros, may_mix_types
from ...tracer.regions import current_region
from .. import hooks, operators
from ..calls import rewritten_for_library, with_hooks
from ..flow.driver import Fold
from ..flow.forms import Column, form_of_list, is_packed
from ..flow.hooks import folded, negation, plain_if_visible, truth
from ..flow.iterators import (
    Mapped,
    TracedRange,
    Walk,
    Zipped,
    counting,
    known_if_visible,
    python_int,
)
from ..flow.lists import TracedList
from .builtin_functions import python_scalar

_NOTHING: Any = object()  # the total of `min` or `max` before the first item
_COMPENSATES = sys.version_info >= (3, 12)  # as Python's `sum` of floats does


def _is_traced_int(value: Any) -> bool:
    return type(value) is TracedArray and not value.shape and value.dtype.kind in "iu"


@overrides(range, when="called")
def _range(original: Function, *args: Any) -> Any:
    args = tuple(known_if_visible(x) if _is_traced_int(x) else x for x in args)
    if not any(map(_is_traced_int, args)) or len(args) > 3 or current_path() is None:
        return range(*args)
    bounds = [python_int(x) if _is_traced_int(x) else range(x).stop for x in args]
    start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    return TracedRange.checked(start, stop, step)


@loads_overrides("numba")
def _load_numba() -> None:
    overrides(sys.modules["numba"].prange, when="called")(_range)


def _walks(iterables: Sequence[Any]) -> list[Walk] | None:
    """The iterables, if each is a walk that moves on its own."""
    if not iterables or not all(isinstance(each, Walk) for each in iterables):
        return None
    parts = [part for each in iterables for part in each.parts()]
    return list(iterables) if len(set(parts)) == len(parts) else None


@overrides(zip, when="called")
def _zip(original: Function, *iterables: Any, strict: bool = False) -> Any:
    iterables = tuple(map(hooks.iterable, iterables))
    if (walks := _walks(iterables)) is not None:
        counts = [walk.remaining() for walk in walks] if strict else []
        if all(type(count) is int and count == counts[0] for count in counts):
            return Zipped(walks)
    return original(*iterables, strict=strict)


@overrides(enumerate, when="called")
def _enumerate(original: Function, iterable: Any, start: Any = 0) -> Any:
    items = hooks.iterable(iterable)
    if not isinstance(items, Walk) or not (type(start) is int or _is_traced_int(start)):
        return original(items, start)
    return Zipped([counting(python_int(start), 1), items])


@overrides(map, when="called")
def _map(original: Function, function: Any, *iterables: Any, **options: Any) -> Any:
    function, iterables = rewritten_for_library(function), tuple(map(hooks.iterable, iterables))
    walks = None if options else _walks(iterables)
    return original(function, *iterables, **options) if walks is None else Mapped(function, walks)


@overrides(itertools.repeat, when="called")
def _repeat(original: Function, object: Any, times: Any = None) -> Any:
    if times is None or current_path() is None:
        return original(object) if times is None else original(object, times)
    return Mapped(lambda _: current(object), [hooks.iterable(_range(range, times))])


@overrides(itertools.count, when="called")
def _count(original: Function, start: Any = 0, step: Any = 1) -> Any:
    is_whole = all(type(x) is int or _is_traced_int(x) for x in (start, step))
    if not is_whole or current_path() is None:
        return original(start, step)
    return counting(python_int(start), python_int(step))


@overrides(reversed, when="called")
def _reversed(original: Function, items: Any) -> Any:
    if type(items) in (np.ndarray, TracedArray, Bounded) and items.ndim:
        return iter(hooks.iterable(hooks.read_item(items, slice(None, None, -1))))
    if type(items) is TracedList:
        count = items.length()
        return Walk(lambda: count, lambda k: items[count - 1 - k], items.items)
    if type(items) is TracedRange:
        return items.walk(backwards=True)
    if type(items) in (range, tuple):
        return iter(hooks.iterable(items[::-1]))
    if type(items) is list and isinstance(forwards := hooks.iterable(items), Walk):
        last, item = len(items) - 1, forwards.ahead()
        return Walk(lambda: last + 1, lambda k: item(last - k), items)
    return original(items)


def _grid(walks: Sequence[Walk]) -> Walk:
    """Every combination of the items, with the last walk's changing fastest."""
    counts, items = [int(walk.remaining()) for walk in walks], [walk.ahead() for walk in walks]
    strides = [math.prod(counts[k + 1 :]) for k in range(len(counts))]

    def combination(k: Any) -> tuple[Any, ...]:
        rows = zip(items, strides, counts, strict=True)
        return tuple([item(k // stride % count) for item, stride, count in rows])

    return Walk(lambda: math.prod(counts), combination)


@overrides(np.ndindex, when="called")
def _ndindex(original: Function, *shape: Any) -> Any:
    plain = original(*shape)  # for its errors
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    if current_path() is None:
        return plain
    return _grid([counting(0, 1, int(n)) for n in extents])


@overrides(np.ndenumerate, when="called")
def _ndenumerate(original: Function, arr: Any) -> Any:
    if not isinstance(arr, np.ndarray | TracedArray):
        return original(arr)
    indices = _ndindex(np.ndindex, arr.shape)
    return _map(map, lambda index: (index, hooks.read_item(current(arr), index)), indices)


@overrides(itertools.product, when="called")
def _product(original: Function, *iterables: Any, repeat: int = 1) -> Any:
    if current_path() is None or repeat < 0:
        return original(*iterables, repeat=repeat)
    pools = [x if type(x) is range else tuple(hooks.iterable(x)) for x in iterables]
    return _grid([hooks.iterable(pool) for pool in pools * repeat])


def _has_numbers(items: Any) -> bool:
    """Whether it stands for a list of NumPy's floats, which add up as an array of them does."""
    form = form_of_list(items.items) if type(items) is TracedList else None
    return (
        isinstance(form, Column)
        and not (form.weak or form.type.shape)
        and form.narrow is None
        and has_derivative(form.type.dtype)
    )


@overrides(list, when="called")
def _list(original: Function, *args: Any, **kwargs: Any) -> Any:
    return as_list(*args) if len(args) == 1 and not kwargs else original(*args, **kwargs)


def as_list(items: Any) -> Any:
    """A list, or what stands for the one that a rolled loop has filled."""
    if type(items) is TracedList:
        return items.copy()
    if type(items) in (GeneratorType, Mapped):
        return current(_fold(items, _collect, []))
    return list(items)


def _collect(items: Any, item: Any) -> tuple[Any, bool]:
    accesses.note_load(items)
    current(items).append(item)
    return items, False


def _each(items: Any) -> Iterator[Any]:
    for item in items:  # noqa: UP028 (this loop is rolled, which `yield from` could not be)
        yield item


def _fold(items: Any, fold: Fold, total: Any) -> Any:
    items = hooks.iterable(items)
    is_long = isinstance(items, Walk) and not any(
        type(x) in (list, tuple) and not is_packed(x) for x in items.sources()
    )
    return folded(with_hooks(_each)(items) if is_long else iter(items), fold, total)


def _reduced(function: Function, items: Any, total: Any) -> Any:
    for item in items:
        total = item if total is _NOTHING else function(total, item)
    return total


@overrides(functools.reduce, when="called")
def _reduce(original: Function, function: Any, items: Any, /, initial: Any = _NOTHING) -> Any:
    total = with_hooks(_reduced)(function, items, initial)
    return original(function, ()) if total is _NOTHING else total


@overrides(math.prod, when="called")
def _prod(original: Function, items: Any, /, *, start: Any = 1) -> Any:
    return _fold(items, lambda x, y: (operators.OPERATORS["MULTIPLY"](x, y), False), start)


def _add(total: tuple[Any, float], item: Any) -> tuple[Any, bool]:
    """Add to a sum, and to what rounding has taken from it."""
    before, lost = total
    after = operators.OPERATORS["ADD"](before, item)
    if _COMPENSATES and type(before) is type(item) is float and math.isfinite(after):
        larger, smaller = (before, item) if abs(before) >= abs(item) else (item, before)
        lost += (larger - after) + smaller
    return (after, lost), False


@overrides(sum, when="called")
def _sum(original: Function, items: Any, /, start: Any = 0) -> Any:
    is_series = isinstance(items, Labelled) and items.plain_type.__name__ == "Series"
    if is_series or _has_numbers(items):
        items = items.array()
    if isinstance(items, Bounded) and may_mix_types(source := current_source()):
        wraps = items.dtype.kind in "iu" and type(start) is int  # since the start yields to them
        total = start + items.sum(axis=0, dtype=items.dtype if wraps else None)
        is_mixed = items.ndim == 1 and is_weak(start)
        return chosen(total, [total, start], source) if is_mixed else total
    if type(items) is TracedArray and has_derivative(items.dtype) and len(items):
        total = items.sum(axis=0)
        return total if type(start) is int and start == 0 else start + total
    if type(items) in (list, tuple, range) and all(type(x) in (int, float) for x in items):
        return original(hooks.unpacked(items), start)
    total, lost = _fold(items, _add, (original((), start), 0.0))
    return total if type(lost) is float and not lost else total + lost


def _better(original: Function, best: Any, item: Any) -> Any:
    """No branch is needed between numbers. As in Python, only a NaN that comes first wins."""
    if best is _NOTHING:
        return item
    pair = best, item
    if not holds_tracer(pair) or any(isinstance(x, list | tuple) or np.ndim(x) for x in pair):
        return original(best, item)
    if may_join(pair, source := current_source()):
        result = _in_order(_first_extreme(original, best, item))
        if may_keep_wide(pair, result.dtype):
            beats = np.less if original is min else np.greater
            wins = beats(
                *(standard(frozen(new_array(operand_as(x, result.dtype)))) for x in pair[::-1])
            )
            result.wide = select(wins.operand, wide_of(item), wide_of(best))
        weak = is_weak(best) and is_weak(item)
        return chosen(python_scalar(result) if weak else result, pair, source)
    winner = original(best, item)
    if would_round(pair) or not is_real_float(dtype := as_traced(winner).dtype):
        return winner
    # It has the winner's type, but a tie still shares the derivative.
    result = _first_extreme(original, *(TracedArray.holding(operand_as(x, dtype)) for x in pair))
    return chosen(python_scalar(result) if is_weak(winner) else result)


def _first_extreme(original: Function, best: Any, item: Any) -> Any:
    """Of two zeros, a kernel's `maximum` gives the second."""
    result = (np.minimum if original is min else np.maximum)(item, best)
    if is_real_float(item.dtype) if isinstance(item, TracedArray) else math.isnan(item):
        return np.where(np.isnan(item), best, result)[()]
    return result


def _in_order(extreme: Any) -> Any:
    """A rolled loop's running extreme may become a reduction, which gives either of two zeros."""
    if not ((region := current_region()) and region.is_repeated and is_real_float(extreme.dtype)):
        return extreme
    if may_mix_types(variable := (current_source(), _in_order)):
        doubt_zeros([variable])
        return extreme
    # This changes nothing, but it reads the extreme in each step, and so keeps them in order.
    return np.where(np.signbit(standard(frozen(extreme))), -(0 - extreme), extreme + 0)[()]


def _signed_as_first(extreme: TracedArray, items: Any) -> Any:
    """If the extreme of a vector is zero, give it the sign of the first zero among the items."""
    if not is_real_float(extreme.dtype):
        return extreme

    def is_negative() -> list[Operand]:
        return [to_operand(np.signbit(items[np.argmax(np.logical_not(items))]))]

    zero = np.logical_not(standard(frozen(extreme)))
    (negative,) = control.cond(to_operand(zero), [lambda: [np.array(False)], is_negative])
    return np.where(new_array(negative), -(0 - extreme), extreme + 0)[()]


def _best_by(items: Any, key: Function, is_least: bool) -> Any:
    best = mark = _NOTHING
    for item in items:
        score = key(item)
        if best is _NOTHING or (score < mark if is_least else score > mark):
            best, mark = item, score
    return best


@overrides(min, max, when="called")
def _extreme(original: Function, *args: Any, key: Any = None, **options: Any) -> Any:
    if not args or (options and (len(args) > 1 or options.keys() != {"default"})):
        return original(*args, **options)  # for its error
    items: Any = args[0] if len(args) == 1 else args
    if key is None and _has_numbers(items) and type(items.length()) is int and not options:
        items = items.array()
    if key is not None:
        best = with_hooks(_best_by)(items, key, original is min)
    elif isinstance(items, Bounded) and items.ndim == 1 and not options:
        best = np.nanmin(items) if original is min else np.nanmax(items)
        best = np.where(np.isnan(first := items[0]), first, best)[()]  # nothing beats a first NaN
        return _signed_as_first(best, items)
    elif type(items) is TracedArray and items.ndim == 1 and items.size:
        ufunc: Any = np.minimum if original is min else np.maximum
        return _signed_as_first(ufunc.reduce(np.where(np.isnan(items), items[0], items)), items)
    elif type(items) in (GeneratorType, TracedList, Bounded):
        best = _fold(items, lambda best, item: (_better(original, best, item), False), _NOTHING)
    else:
        best = functools.reduce(functools.partial(_better, original), items, _NOTHING)
    return original((), **options) if best is _NOTHING else best


@overrides(any, all, when="called")
def _any_or_all(original: Function, items: Any, /) -> Any:
    if isinstance(items, TracedArray) and items.ndim == 1:
        return plain_if_visible(truth(np.any(items) if original is any else np.all(items)))

    def decisive(_: Any, item: Any) -> tuple[Any, Any]:
        holds = truth(item)
        return holds, holds if original is any else negation(holds)

    is_generator = type(items) is GeneratorType
    if is_generator and (items.gi_code.co_name != "<genexpr>" or items in hooks.KEPT_GENERATORS):
        return original(items)  # which leaves the rest of it to be read
    return _fold(items, decisive, original(()))


@overrides(bool, when="called")
def _bool(original: Function, *args: Any) -> Any:
    return plain_if_visible(truth(*args)) if len(args) == 1 else original(*args)
