"""Transforms that, without `jit`, stop tracing a function once they have often called it.

After such a call the function is *rehearsed*: traced as `jit` would trace it, but stopped before it
does anything that could be seen. If that gives the same result, later calls interpret its program.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from .. import tree
from ..control.callback import callback_p
from ..frontend.guards import Log
from ..frontend.guards.places import Elements
from ..frontend.staging.boundary import is_array
from ..frontend.staging.signature import Signature
from ..frontend.staging.transformed import Function, Transformed
from ..ir import Program, Var, current_trace, evaluate, prune
from ..ir.cse import share_repeats
from ..ir.footprint import peak_bytes, total_bytes
from ..ir.hashing import compact, constant_key
from ..options import current_options, using_options
from ..runtime.call import is_jit_disabled
from .environments import MOST_LEAVES, environment_of, is_plain
from .jit.tracing import Entry, Interruption, interrupt, trace_for_any_values

_FIRST_REHEARSAL = 4  # calls, which cost about as much as a rehearsal. Then whenever calls double
_MOST_COUNTED = 4096  # signatures


class Replaying(Transformed):
    """A transformed function that replays its program where that gives what tracing would."""

    _replays: _Replays | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace = functools.partial(self._apply, self._fun, args, kwargs, **self._options)
        if current_trace() is not None or is_jit_disabled.get() or sys.gettrace() is not None:
            return trace()
        if self._replays is not None:
            fun = self._fun
            return self._replays.call(trace, self._applied(lambda _: fun), {}, args, kwargs)
        # In `grad(lambda w: loss(w, batch))(w)` this is the only call, so its like share programs.
        self._replays = _Replays()
        environment = None
        with contextlib.suppress(Exception):  # as for a variable that has no value yet
            environment = environment_of(self._fun)
        if environment is None:
            return trace()
        shared = _latest(self._transform, environment.definition, repr(self._options))
        replays, data = shared.replays_for(environment.fixed), environment.data
        if environment.is_constant:
            self._replays = replays
        return replays.call(trace, self._applied(environment.maker()), data, args, kwargs)

    def _applied(self, with_data: Callable[[Any], Function]) -> Function:
        """What is rehearsed. It is kept, so it must not refer back to `self`."""
        return functools.partial(_apply, self._apply, with_data, self._options)


def _apply(
    apply: Function, with_data: Function, options: Any, data: Any, /, *args: Any, **kwargs: Any
) -> Any:
    return apply(with_data(data), args, kwargs, **options)


class _Latest:
    """The programs for the last function that one definition made. No earlier one is kept alive."""

    def __init__(self) -> None:
        self._known: tuple[list[int], _Replays] = [], _Replays()

    def replays_for(self, fixed: list[Any]) -> _Replays:
        addresses, known = list(map(id, fixed)), self._known
        if addresses != known[0]:
            self._known = known = addresses, _Replays()
        return known[1]


@functools.lru_cache(maxsize=16)
def _latest(transform: Function, definition: Hashable, options: str) -> _Latest:
    if _release not in gc.callbacks:
        gc.callbacks.append(_release)
    return _Latest()


def _release(phase: str, info: dict[str, int]) -> None:
    """A full collection frees what only these programs refer to, such as a model and its data."""
    if phase == "start" and info["generation"] == 2:
        _latest.cache_clear()


class _Kept(NamedTuple):
    entry: Entry
    fun: Function  # which keeps the addresses of its fixed parts from being used again
    size: int  # of the copies that it holds, in bytes


class _Replays:
    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}
        self._traced: Counter[int] = Counter()  # calls, by the hash of their signature

    def call(
        self,
        trace: Callable[[], Any],
        fun: Function,
        data: dict[int, Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """`fun(data, *args, **kwargs)`, which `trace()` gives too."""
        given = None
        # Whatever fails here, tracing either copes with it or raises from the user's own line.
        with contextlib.suppress(Exception):
            if _need_no_conversion(args, kwargs):
                kept = self._kept.get((signature := Signature((data, *args), kwargs)).key)
                given = signature
                if kept is not None and _holds(kept.entry, given):
                    outputs = _outputs(kept.entry, given)
                    # A NaN or an infinity may be due a warning, which only tracing gives.
                    if all(np.isfinite(x).all() for x in outputs):
                        return kept.entry.result.results(outputs)
        result = trace()
        if given is not None and self._is_due(given) and (kept := _rehearsed(fun, given, result)):
            self._keep(given.key, kept)
        return result

    def _is_due(self, given: Signature) -> bool:
        if len(self._traced) > _MOST_COUNTED:
            self._traced = Counter()
        count = self._traced[hash(given.key)] = self._traced[hash(given.key)] + 1
        return count >= _FIRST_REHEARSAL and count.bit_count() == 1

    def _keep(self, key: Hashable, new: _Kept) -> None:
        options = current_options()
        pairs = list((self._kept | {key: new}).items())[-options.most_kept_programs :]
        while sum(kept.size for _, kept in pairs) > options.most_replayed_bytes:
            del pairs[0]
        self._kept = dict(pairs)


def _need_no_conversion(*arguments: Any) -> bool:
    """Whether each leaf is an operand as it is, or an object that only itself is equal to."""
    leaves = tree.leaves(arguments)
    return len(leaves) <= MOST_LEAVES and all(is_plain(x) or _is_unique(x) for x in leaves)


def _is_unique(leaf: Any) -> bool:
    kind: Any = type(leaf)
    return callable(leaf) or (kind.__eq__ is object.__eq__ and not is_array(leaf))


def _holds(entry: Entry, given: Signature) -> bool:
    return entry.guard.holds() and all(given.value(x) == y for x, y in entry.specialised.items())


def _outputs(entry: Entry, given: Signature) -> list[Any]:
    return evaluate(entry.program, [*entry.captured, *given.operands])


class _Rehearsal(Log):
    """Also stops at output, at what no guard can watch, and at arrays too large to compare."""

    forbids_output = True

    def __init__(self) -> None:
        super().__init__(keeps=True, on_effect=interrupt)

    def note_unwatched(self, what: str) -> None:
        self.note_effect(what)

    def note_elements(self, array: np.ndarray[Any, Any], *, may_write: bool = False) -> None:
        if compact(array).nbytes > current_options().most_replayed_bytes:
            self.note_effect("looks into a large array")
        super().note_elements(array, may_write=may_write)

    def compared_bytes(self) -> int:
        return sum(x.array.nbytes for x in self.places.values() if isinstance(x, Elements))


def _rehearsed(fun: Function, given: Signature, expected: Any) -> _Kept | None:
    """A program that gives the `expected` result, bit for bit. All state is left as it was."""
    log, options = _Rehearsal(), current_options()
    most = options.most_replayed_operations
    try:
        with using_options(many_operations=most, most_operations=most, most_paths=4):
            entry = trace_for_any_values(fun, given, log, is_for_jit=False)
        entry = entry._replace(program=prune(share_repeats(entry.program)))
        size = log.compared_bytes() + _constant_bytes(entry.program)
        is_unfaithful = entry.obstacle or log.has_promoted or log.changes()
        if is_unfaithful or size > options.most_replayed_bytes or not _is_cheap(entry.program):
            return None
        replayed = entry.result.results(_outputs(entry, given))
        return _Kept(entry, fun, size) if _bits(replayed) == _bits(expected) else None
    except (Exception, Interruption):  # it needs its values
        return None
    finally:
        log.undo()


def _constant_bytes(program: Program) -> int:
    constants = [x for each in program.equations for x in each.operands if not isinstance(x, Var)]
    return sum({id(x): compact(x).nbytes for x in constants}.values())


def _is_cheap(program: Program) -> bool:
    """A callback counts against it, since the rehearsal would call that once more."""
    room = current_options().most_replayed_bytes + 4 * total_bytes(program.input_types)
    return peak_bytes(program) <= room and callback_p not in program.primitives


def _bits(result: Any) -> Any:
    leaves, structure = tree.flatten(result)
    return structure, [
        (type(x), constant_key(np.array(x)) if isinstance(x, np.ndarray | np.generic) else id(x))
        for x in leaves
    ]
