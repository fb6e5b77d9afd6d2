"""What of a jitted call can cross into `@njit` code: arrays, numbers and tuples of them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np

from ... import runtime
from ...control.callback import callback_p
from ...frontend.staging.boundary import is_array
from ...ir import Program, TracingError, current_source, current_trace, evaluate, record, type_of
from ...runtime.lock import compiling
from ...runtime.slots import Slot
from .tracing import Entry


def to_numba(
    name: str, entry: Entry, examples: tuple[Any, ...], static: Collection[int | str]
) -> Any:
    if current_trace() is not None:
        _refuse("was called while a function was being traced. Call it outside")
    if not all(isinstance(question, int) for question in entry.specialised):
        _refuse("cannot keep the outcome of `is` on an argument. Pass a flag instead")
    if entry.obstacle is not None:
        _refuse(f"needs a pure function, but {entry.obstacle.source} {entry.obstacle.what}")
    program, specialised, result = _with_snapshots(entry), entry.specialised, entry.result
    _refuse_callbacks(program)
    inputs = iter(enumerate(program.input_types))

    def slot(path: str, example: Any, is_static: bool) -> Slot:
        if not is_array(example) or (is_static and np.ndim(example)):
            _refuse_leaf(path, example)
        if is_static:
            value = np.asarray(example)
            return Slot(path, type_of(value), value.item(), is_static=True)
        position, type = next(inputs)
        return Slot(path, type, specialised.get(position))

    arguments = tuple(
        _map_tuples(lambda path, x, k=k: slot(path, x, k in static), f"args[{k}]", example)
        for k, example in enumerate(examples)
    )
    returned = result.fill(Slot("result", type) for type in program.output_types)
    _map_tuples(lambda path, x: isinstance(x, Slot) or _refuse_leaf(path, x), "result", returned)
    with compiling:
        from ...runtime.in_numba import numba_function  # which imports Numba

    return numba_function(runtime.kernel_for(program), name, arguments, returned)


def _with_snapshots(entry: Entry) -> Program:
    """The program with copies of its live arrays as constants."""
    copies = [np.array(array, order="C") for array in entry.captured]
    types = entry.program.input_types[len(copies) :]
    return record(lambda *inputs: evaluate(entry.program, [*copies, *inputs]), types)


def _map_tuples(function: Any, path: str, tree: Any) -> Any:
    is_named = isinstance(tree, tuple) and hasattr(tree, "_fields")
    if not is_named and type(tree) is not tuple:
        return None if tree is None else function(path, tree)
    children = [_map_tuples(function, f"{path}[{k}]", x) for k, x in enumerate(tree)]
    return type(tree)._make(children) if is_named else tuple(children)


def _refuse_callbacks(program: Program) -> None:
    if equation := program.primitives.get(callback_p):
        _refuse(
            f"runs no Python, but {equation.source} uses pure_callback. Write that part in NumPy, "
            "or call the jitted function from Python"
        )


def _refuse_leaf(path: str, leaf: Any) -> NoReturn:
    _refuse(
        f"passes only arrays, numbers, None and tuples of them, but {path} is a "
        f"{type(leaf).__name__}. Use a tuple or a namedtuple, or close over what is constant"
    )


def _refuse(reason: str) -> NoReturn:
    raise TracingError(f"{current_source()}: to_numba {reason}.")
