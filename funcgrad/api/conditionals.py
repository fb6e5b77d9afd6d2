"""Branches that are chosen when the program runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import control
from ..frontend.staging.boundary import Template, separate
from ..frontend.staging.scalars import integer_scalar, truth
from ..frontend.staging.state_keeper import traced_once
from ..frontend.staging.subfunction import (
    call_on_copies,
    matching_arrays,
    require_functions,
    results_of,
)
from ..frontend.staging.transformed import Function
from ..frontend.tracer import from_operand, is_weak, to_operand
from ..frontend.tracer.conversion import operand_as
from ..frontend.tracer.operands import on_indices
from ..ir import Operand, Program, Trace, TracingError, Var, current_source, evaluate


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` is true, else `false_fun(*operands)`.

    Both are traced and must return trees of the same shapes and dtypes, but only one runs.

    >>> cond(-4.0 > 0, np.sqrt, np.negative, -4.0)
    np.float64(4.0)
    """
    require_functions("cond", true_fun, false_fun)
    index = truth(pred, "the predicate of cond")
    return _choose(index, {"false_fun": false_fun, "true_fun": true_fun}, operands)


def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    """`branches[index](*operands)`, with the index clamped to the first and last branch.

    >>> switch(7, [np.floor, np.ceil], 0.5)
    np.float64(1.0)
    """
    if callable(branches):
        raise TypeError(
            f"{current_source()}: switch takes its branches as one sequence. Write "
            "switch(index, [f, g], *operands)."
        )
    named = {f"branches[{k}]": branch for k, branch in enumerate(branches)}
    if not named:
        raise ValueError(f"{current_source()}: switch needs at least one branch.")
    require_functions("switch", *named.values())
    position = on_indices(np.maximum, integer_scalar(index, "the index of switch"), 0)
    return _choose(on_indices(np.minimum, position, len(named) - 1), named, operands)


class _Branch(NamedTuple):
    name: str
    program: Program
    captured: list[Var]
    weak: list[bool]

    def run(self, dtypes: list[np.dtype[Any]]) -> list[Operand]:
        results = zip(evaluate(self.program, self.captured), self.weak, dtypes, strict=True)
        return [operand_as(from_operand(x, weak=weak), dtype) for x, weak, dtype in results]


def _choose(index: Operand, functions: dict[str, Function], operands: Sequence[Any]) -> Any:
    taken = None if isinstance(index, Var) else list(functions)[int(index)]
    branches: dict[str, _Branch] = {}
    templates: list[Template] = []
    for name, fun in functions.items():
        # What a branch computes from plain arrays alone runs now, though it may not be taken.
        with Trace() as trace, np.errstate(all="ignore"), traced_once("cond or switch"):
            try:
                returned = call_on_copies(fun, *operands)
            except Exception:
                if taken in (None, name):
                    raise
                continue
            templates.append(separate(returned)[1])
            rule = f"{name} must return a tree like that of {next(iter(branches), name)}"
            arrays = matching_arrays(templates[0], returned, "result", rule)
            program, captured = trace.finish([to_operand(x) for x in arrays])
        branches[name] = _Branch(name, program, captured, [is_weak(x) for x in arrays])

    traced, paths = list(branches.values()), templates[0].array_paths("result")
    dtypes = [_common_dtype(traced, k, path) for k, path in enumerate(paths)]
    if taken is None:
        results = control.cond(index, [partial(branch.run, dtypes) for branch in traced])
    else:
        results = branches[taken].run(dtypes)
    weak = [all(branch.weak[k] for branch in traced) for k in range(len(paths))]
    return results_of(templates[0], results, weak)


def _common_dtype(branches: list[_Branch], k: int, path: str) -> np.dtype[Any]:
    """The dtype of result `k` in all branches. Python scalars yield to the others."""
    types = [branch.program.output_types[k] for branch in branches]
    weak = [branch.weak[k] for branch in branches]
    model = weak.index(False) if not all(weak) else 0
    common = types[model].dtype
    for branch, type, yields in zip(branches, types, weak, strict=True):
        dtype = np.result_type(common, type.dtype.type(0).item()) if yields else type.dtype
        if type.shape != types[model].shape or (dtype != common and not all(weak)):
            raise TracingError(
                f"{current_source()}: all branches must return the same shapes and dtypes, but "
                f"{path} is {types[model]} in {branches[model].name} and {type} in {branch.name}. "
                "Make them agree, for instance with astype or np.zeros_like."
            )
        common = dtype
    return common
