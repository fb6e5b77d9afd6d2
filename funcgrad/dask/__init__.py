"""A loss and its gradient, summed over the chunks of Dask arrays."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import math
import pickle
import threading
import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

try:
    import cloudpickle
    import dask.array as da
    from dask.base import is_dask_collection
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import DataNode, Task, TaskRef
except ImportError as error:
    raise ImportError("funcgrad.dask needs Dask: pip install 'dask[array]'") from error

from .. import tree
from ..api import derivatives
from ..api.jit import jit
from ..frontend.guards.libraries import is_users
from ..frontend.staging.boundary import Template, separate
from ..frontend.staging.state_keeper import StateError
from ..frontend.staging.transformed import Function, Transformed, Wrapper, definition_of, name_of
from ..ir import TracingError, attributed_to, current_source, current_trace
from ..lazy import cached_property
from ..runtime.threads import sharing_cpus
from ._additivity import require_sum_over_rows

__all__ = ["value_and_grad"]

_FAN_IN = 8  # partial sums that one task adds
_CACHE_SIZE = 16  # jitted losses that each process keeps
_FEW_ROWS = 8  # in whose sum even a small penalty shows
_INSTALLED = {"site-packages", "dist-packages"}


def value_and_grad(loss: Function) -> Function:
    """Sum `loss(parameters, ...)` and its gradient over the row chunks of Dask arrays.

    The other arguments may hold any number of Dask arrays with equally many rows. The loss gets
    the same rows of each, as ndarrays, and everything else whole. A call computes at once, on
    Dask's current scheduler, and gives `(value, gradient)`, added up in a fixed order. A loss
    that is not a sum over rows, such as a mean or one with a penalty, raises `TracingError`.

    >>> import dask.array as da
    >>> def squared_error(slope, x, y):
    ...     return np.sum((slope * x - y) ** 2)
    >>> x = da.arange(4.0, chunks=3)
    >>> value_and_grad(squared_error)(3.0, x, 2 * x)
    (np.float64(14.0), np.float64(28.0))
    """
    return Transformed(value_and_grad, _sum_over_chunks, loss)


def _sum_over_chunks(loss: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    _check_call(loss, args, kwargs)
    arrays, template = separate((args, kwargs))
    paths = [*separate(args)[1].array_paths("args"), *separate(kwargs)[1].array_paths("kwargs")]
    lazy = {k: array for k, array in enumerate(arrays) if isinstance(array, da.Array)}
    rows = _common_rows(loss, {paths[k]: array for k, array in lazy.items() if array.ndim})
    lazy = {k: x.rechunk((rows, *x.shape[1:])) if x.ndim else x for k, x in lazy.items()}
    whole = {k: array for k, array in enumerate(arrays) if k not in lazy}
    shipped = _Loss.of(loss, template)
    tested = _tested_data(shipped.digest)
    data = tuple(array.name for array in lazy.values())
    value, *gradient = _build_graph(shipped, whole, lazy, rows, is_new=data not in tested).compute()
    tested.append(data)
    return value, separate(args[0])[1].fill(gradient)


@functools.lru_cache(_CACHE_SIZE)
def _tested_data(digest: bytes) -> deque[tuple[str, ...]]:
    """The arrays on which this loss has been found to be a sum over rows."""
    return deque(maxlen=_CACHE_SIZE)


def _check_call(loss: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    at = f"{current_source()}: funcgrad.dask.value_and_grad({name_of(loss)})"
    if current_trace() is not None:
        raise TracingError(
            f"{at} runs on Dask's workers, so it cannot be traced. Call it outside jit, grad and "
            "vmap; it compiles the loss itself."
        )
    if not args or any(map(is_dask_collection, tree.leaves(args[0]))):
        raise TypeError(
            f"{at} takes the parameters first, by position and in memory. Pass the Dask arrays "
            "after them, and .compute() any parameter that is one."
        )
    for leaf in tree.leaves((args, kwargs)):
        if is_dask_collection(leaf) and not isinstance(leaf, da.Array):
            raise TypeError(
                f"{at} takes Dask arrays, but got a {type(leaf).__name__}. Convert it, with "
                ".to_dask_array(lengths=True) or dask.array.from_delayed."
            )


def _common_rows(loss: Function, arrays: Mapping[str, Any]) -> tuple[int, ...]:
    """The row chunks to give every array: those of the largest, so that the least data moves."""
    if not arrays:
        raise TypeError(
            f"{current_source()}: no argument of {name_of(loss)} is a Dask array with rows. Use "
            "dask.array.from_array, or funcgrad.value_and_grad for data in memory."
        )
    for path, array in arrays.items():
        if math.isnan(array.size):
            raise ValueError(
                f"{current_source()}: the chunks of {path} have unknown sizes, so its rows cannot "
                "be matched. Call .compute_chunk_sizes() on it first."
            )
    if len({len(array) for array in arrays.values()}) > 1:
        found = ", ".join(f"{path} has {len(array)}" for path, array in arrays.items())
        raise ValueError(
            f"{current_source()}: Dask arrays are split by rows, so they need equally many, but "
            f"{found}. Pass what every chunk needs whole as a NumPy array."
        )
    return max(arrays.values(), key=lambda array: array.nbytes).chunks[0]


def _build_graph(
    loss: _Loss, whole: dict[int, Any], lazy: dict[int, Any], rows: Sequence[int], *, is_new: bool
) -> Any:
    """A task for each chunk, then a tree reduction whose order depends only on their count.

    The loss is tested on every chunk of new data, and on a few rows in each later call.
    """
    token = uuid.uuid4().hex
    shared = f"parameters-{token}"  # one task, so that a worker fetches them once
    tasks: dict[Any, Any] = {shared: DataNode(shared, (loss, whole))}

    def task(key: Any, function: Function, *arguments: Any) -> Any:
        tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def block(array: Any, row: int) -> Any:
        return TaskRef((array.name, *(0 if axis else row for axis in range(array.ndim))))

    filled = [row for row, size in enumerate(rows) if size] or [0]
    parts = [
        task(
            (f"value_and_grad-{token}", row),
            _evaluate_chunk,
            TaskRef(shared),
            [] if len(filled) == 1 else [_FEW_ROWS] * (row == filled[0]) + [rows[row]] * is_new,
            *[block(array, row) for array in lazy.values()],
        )
        for row in filled
    ]
    while len(parts) > 1:
        parts = [
            task((f"sum-{token}", len(parts), k), _add, *parts[k : k + _FAN_IN])
            for k in range(0, len(parts), _FAN_IN)
        ]
    graph = HighLevelGraph.from_collections(token, tasks, list(lazy.values()))
    return Delayed(parts[0].key, graph, layer=token)


def _add(*parts: list[Any]) -> list[Any]:
    return [functools.reduce(np.add, terms) for terms in zip(*parts, strict=True)]


def _evaluate_chunk(
    shared: tuple[_Loss, dict[int, Any]], tested_rows: list[int], *chunks: Any
) -> list[Any]:
    (loss, whole), remaining = shared, iter(chunks)
    arrays = [whole[k] if k in whole else next(remaining) for k in range(len(whole) + len(chunks))]
    with _cache_lock:
        compiled = _compiled_for(loss.digest)
    with sharing_cpus():
        results = compiled(loss, arrays)
        split = [k for k, x in enumerate(arrays) if k not in whole and np.ndim(x)]
        for count in tested_rows:
            require_sum_over_rows(*loss.parts, arrays, split, count)
    return results


class _Loss:
    """A loss and its static arguments, pickled. The pickle's digest is its cache key."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled, self.digest = pickled, hashlib.sha256(pickled).digest()

    @classmethod
    def of(cls, function: Function, template: Template) -> _Loss:
        file = io.BytesIO()
        try:
            _ByValuePickler(file).dump((function, template))
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(
                f"{current_source()}: {name_of(function)} goes to the workers with its arguments "
                f"and all that it refers to, but: {error}. Keep that object out of the loss."
            ) from error
        loss = cls(file.getvalue())
        loss.parts = function, template  # unpickling here would redefine a script's classes
        return loss

    @cached_property
    def parts(self) -> tuple[Function, Template]:
        return pickle.loads(self._pickled)

    def value_and_gradient(self, arrays: list[Any]) -> list[Any]:
        function, template = self.parts
        args, kwargs = template.fill(arrays)
        with attributed_to(definition_of(function)):  # a worker's stack has no line of the user's
            return tree.leaves(derivatives.value_and_grad(function)(*args, **kwargs))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Loss, (self._pickled,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Loss) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


class _ByValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the user's functions by value, so that a change to one or its globals is seen."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, tree.Structure):  # without its caches, which would change the digest
            return tree.Structure, (obj.kind, obj.keys, obj.metadata, obj.children, obj.order)
        if isinstance(obj, Wrapper):
            return obj.__reduce__()
        if is_users(obj) and _INSTALLED.isdisjoint(Path(obj.__code__.co_filename).parts):
            # A copy cannot be imported by name, so cloudpickle saves it by value.
            copy = FunctionType(obj.__code__, obj.__globals__, closure=obj.__closure__)
            for name in (*functools.WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__"):
                setattr(copy, name, getattr(obj, name))
            vars(copy).update(vars(obj))
            obj = copy
        return super().reducer_override(obj)


class _Compiled:
    """One loss under `jit`. Threads that meet a new shape together trace it only once."""

    def __init__(self) -> None:
        self._jitted = jit(_Loss.value_and_gradient, static_argnums=0)
        self._tracing = threading.Lock()
        self._seen: set[tuple[Any, ...]] = set()

    def __call__(self, loss: _Loss, arrays: list[Any]) -> list[Any]:
        types = tuple((np.shape(x), getattr(x, "dtype", type(x))) for x in arrays)
        if types not in self._seen:
            with self._tracing, contextlib.suppress(StateError):  # then each call traces
                self._jitted.lower(loss, arrays)
                self._seen.add(types)
        return self._jitted(loss, arrays)


_cache_lock = threading.Lock()


@functools.lru_cache(_CACHE_SIZE)
def _compiled_for(digest: bytes) -> _Compiled:
    return _Compiled()
