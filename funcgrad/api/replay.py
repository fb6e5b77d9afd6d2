"""Transforms that, without `jit`, stop tracing a small function once they have often called it.

After such a call the function is *rehearsed*: traced as `jit` would trace it, but stopped before it
does anything that could be seen. If that gives the same result, later calls interpret its program.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections import Counter
from collections.abc import Hashable
from types import FunctionType
from typing import Any

import numpy as np

from .. import tree
from ..control.callback import callback_p
from ..frontend.guards import Log
from ..frontend.guards.log import ATOMS
from ..frontend.staging.signature import Signature
from ..frontend.staging.transformed import Function, Transformed
from ..ir import Program, Var, current_trace, evaluate, prune
from ..ir.cse import share_repeats
from ..ir.footprint import peak_bytes
from ..ir.hashing import compact, constant_key
from ..options import current_options, using_options
from ..runtime.call import is_jit_disabled
from .jit.tracing import Entry, Interruption, interrupt, trace_for_any_values

_FIRST_REHEARSAL = 4  # calls, which cost about as much as a rehearsal. Then whenever calls double
_MOST_SIGNATURES = 8
_MOST_LEAVES = 256


class Replaying(Transformed):
    """A transformed function that replays its program where that gives what tracing would."""

    _replays: _Replays | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_debugged = is_jit_disabled.get() or sys.gettrace() is not None
        if current_trace() is not None or is_debugged or not _are_small(args, kwargs):
            return self._apply(self._fun, args, kwargs, **self._options)
        if self._replays is None:
            is_global = type(self._fun) is FunctionType and self._fun.__closure__ is None
            find = _shared_replays if is_global else _shared_replays.__wrapped__
            self._replays = find(self._transform, self._fun, repr(self._options))
        return self._replays.call(self, args, kwargs)


@functools.lru_cache(maxsize=16)
def _shared_replays(transform: Function, fun: Function, options: str) -> _Replays:
    """For `grad(f)(x)` in a loop. A closure is left out, since this would keep its data alive."""
    return _Replays()


def _are_small(*arguments: Any) -> bool:
    """Whether tracing would be much of the cost, and a signature would convert nothing."""
    leaves, most = tree.leaves(arguments), current_options().most_replayed_bytes
    return len(leaves) <= _MOST_LEAVES and all(
        x.nbytes <= most if type(x) is np.ndarray else type(x) in ATOMS or callable(x)
        for x in leaves
    )


class _Replays:
    def __init__(self) -> None:
        self._entries: dict[Hashable, Entry] = {}
        self._traced: Counter[int] = Counter()  # calls, by the hash of their signature

    def call(self, owner: Transformed, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = None
        # Whatever fails here, tracing either copes with it or raises from the user's own line.
        with contextlib.suppress(Exception):
            entry = self._entries.get((signature := Signature(args, kwargs)).key)
            given = signature
            if entry is not None and _holds(entry, given):
                outputs = _outputs(entry, given)
                # A NaN or an infinity may be due a warning from NumPy, which only tracing gives.
                if all(np.isfinite(x).all() for x in outputs):
                    return entry.result.results(outputs)
        result = owner._apply(owner._fun, args, kwargs, **owner._options)
        if given is not None and self._is_due(given):
            # A copy, so that the guard does not refer back to its owner.
            fun = Transformed(owner._transform, owner._apply, owner._fun, **owner._options)
            if (entry := _rehearsed(fun, given, result)) is not None:
                entries = [*self._entries.items(), (given.key, entry)]
                self._entries = dict(entries[-_MOST_SIGNATURES:])
        return result

    def _is_due(self, given: Signature) -> bool:
        if len(self._traced) > _MOST_SIGNATURES**2:
            self._traced = Counter()
        count = self._traced[hash(given.key)] = self._traced[hash(given.key)] + 1
        return count >= _FIRST_REHEARSAL and count.bit_count() == 1


def _holds(entry: Entry, given: Signature) -> bool:
    return entry.guard.holds() and all(given.value(x) == y for x, y in entry.specialised.items())


def _outputs(entry: Entry, given: Signature) -> list[Any]:
    return evaluate(entry.program, [*entry.captured, *given.operands])


class _Rehearsal(Log):
    """Also stops at output, at what no guard can watch, and at arrays too large to keep."""

    forbids_output = True

    def __init__(self) -> None:
        super().__init__(keeps=True, on_effect=interrupt)

    def note_unwatched(self, what: str) -> None:
        self.note_effect(what)

    def mark(self, name: str, value: Any) -> None:
        self._require_small(value)
        super().mark(name, value)

    def note_elements(self, array: np.ndarray[Any, Any], *, may_write: bool = False) -> None:
        self._require_small(array)
        super().note_elements(array, may_write=may_write)

    def _require_small(self, value: Any) -> None:
        if isinstance(value, np.ndarray) and value.nbytes > current_options().most_replayed_bytes:
            self.note_effect("reads a large array")


def _rehearsed(fun: Function, given: Signature, expected: Any) -> Entry | None:
    """An entry that gives the `expected` result, bit for bit. All state is left as it was."""
    log, options = _Rehearsal(), current_options()
    most = options.most_replayed_operations
    try:
        with using_options(many_operations=most, most_operations=most, most_paths=4):
            entry = trace_for_any_values(fun, given, log, is_for_jit=False)
        entry = entry._replace(program=prune(share_repeats(entry.program)))
        is_unfaithful = entry.obstacle or log.has_promoted or log.changes()
        if is_unfaithful or not _is_worth_keeping(entry.program):
            return None
        replayed = entry.result.results(_outputs(entry, given))
        return entry if _bits(replayed) == _bits(expected) else None
    except (Exception, Interruption):  # it needs its values
        return None
    finally:
        log.undo()


def _is_worth_keeping(program: Program) -> bool:
    """A callback counts against it, since the rehearsal would call that once more."""
    constants = [x for each in program.equations for x in each.operands if not isinstance(x, Var)]
    size = peak_bytes(program) + sum({id(x): compact(x).nbytes for x in constants}.values())
    is_small = size <= 16 * current_options().most_replayed_bytes
    return is_small and callback_p not in program.primitives


def _bits(result: Any) -> Any:
    leaves, structure = tree.flatten(result)
    return structure, [
        (type(x), constant_key(np.array(x)) if isinstance(x, np.ndarray | np.generic) else id(x))
        for x in leaves
    ]
