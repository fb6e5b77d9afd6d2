"""From a call of the user's function to its graph."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import tree
from ..frontend.staging.boundary import is_array, opened, to_input
from ..frontend.staging.linearization import ArgNums, argument_positions
from ..frontend.staging.neighbours import stage_around
from ..frontend.staging.stage import Arguments, Input, Staged, stage
from ..frontend.staging.transformed import Function, Transformed, definition_of, name_of
from ..frontend.tracer import is_weak
from ..frontend.tracer.labelled import is_labelled
from ..ir import TracingError, current_source, current_trace, prune, type_of
from ..ir.dtypes import is_complex
from ..options import current_options, using_options
from .graph import Graph
from .rules import Rules
from .run import Run, Value
from .singular import take_limits

Key = int | str  # an argument's position or keyword


def explain(
    fun: Function, argnums: ArgNums | None = None, has_aux: bool = False, *, cotangent: Any = None
) -> Function:
    """The function that runs `fun` forward and backward, and gives the `Graph` of that call.

    The graph's inputs are the floats in all arguments, or in those that `argnums` picks. A result
    that is no scalar needs a `cotangent` nested like it, given here or to the call.

    >>> print(explain(lambda a, b: (a + b) * (b + 1))(2.0, 1.0))
    node              value  gradient  local derivatives  source
    a                 2      2
    b                 1      5
    t1 = a + b        3      2         a: 1, b: 1         line 1
    t2 = b + 1        2      3         b: 1               line 1
    result = t1 * t2  6      1         t1: 2, t2: 3       line 1
    """
    options = {"argnums": argnums, "has_aux": has_aux, "cotangent": cotangent}
    return Transformed(explain, _explain, fun, **options)


def _explain(
    fun: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    argnums: ArgNums | None,
    has_aux: bool,
    cotangent: Any,
) -> Graph:
    if current_trace() is not None:
        raise TracingError(
            f"{current_source()}: explain needs numbers, so it cannot run inside another "
            "transform. Put it outermost, as in explain(jit(f)) or explain(grad(f))."
        )
    parameters = _parameters(fun)
    given: dict[Key, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
    if all(parameter.name != "cotangent" for parameter in parameters):
        cotangent = given.pop("cotangent", cotangent)
    given = {
        key: opened(value) if any(map(is_labelled, tree.leaves(value))) else value
        for key, value in given.items()
    }
    # A loop that `jit` would roll is one node, and keeps its steps even if they are independent.
    most = current_options().most_unrolled
    with using_options(most_interpreted=most, fewest_independent_steps=sys.maxsize):
        if argnums is None:
            call = _stage_in_all_arguments(fun, given, has_aux)
        else:
            picked = argument_positions(fun, argnums, len(args))
            call = _StagedCall(fun, given, picked, picked, has_aux)

    staged = call.staged
    seeds = _seeds(fun, staged, cotangent)
    program = prune(staged.program, staged.program.outputs[: len(seeds)])
    run = Run(program, [Value(x, live=True) for x in call.arrays], Rules()).backward(seeds)
    take_limits(run, staged.program)
    paths = [
        path for key in given for path in tree.flatten(given[key])[1].paths(_name(parameters, key))
    ]
    inputs = [paths[k] for k in call.traced]
    return Graph(run, inputs, staged.result.array_paths("result"), definition_of(fun))


class _StagedCall:
    """Stages `fun` in the floats of the `picked` arguments, and the Python ints of `as_floats`."""

    def __init__(
        self,
        fun: Function,
        given: dict[Key, Any],
        picked: Sequence[Key],
        as_floats: Sequence[Key],
        has_aux: bool,
    ) -> None:
        leaves, structure = tree.flatten(list(given.values()))
        keys = [key for key in given for _ in tree.leaves(given[key])]
        for k, key in enumerate(keys):
            if key in as_floats and type(leaves[k]) is int:
                leaves[k] = float(leaves[k])
        self.traced = [k for k, key in enumerate(keys) if key in picked and _is_float(leaves[k])]
        self.arrays: list[Any] = [to_input(leaves[k], kept=True) for k in self.traced]

        def arrange(tracers: list[Any]) -> Arguments:
            replaced = dict(zip(self.traced, tracers, strict=True))
            filled = tree.unflatten(structure, [replaced.get(k, x) for k, x in enumerate(leaves)])
            pairs = list(zip(given, filled, strict=True))
            named = {key: x for key, x in pairs if isinstance(key, str)}
            return [x for key, x in pairs if isinstance(key, int)], named

        weak = [is_weak(leaves[k]) for k in self.traced]
        inputs = [Input(type_of(x), flag, x) for x, flag in zip(self.arrays, weak, strict=True)]
        self.staged = stage_around(partial(stage, fun, arrange=arrange, has_aux=has_aux), inputs)


def _stage_in_all_arguments(fun: Function, given: dict[Key, Any], has_aux: bool) -> _StagedCall:
    """A Python int is an input like a float, unless `fun` needs it as a count or an index.

    An error that has another cause is raised by the call in which all ints stay ints.
    """
    keys = list(given)
    with_ints = [key for key in keys if any(type(x) is int for x in tree.leaves(given[key]))]
    if with_ints:
        with contextlib.suppress(Exception):
            return _StagedCall(fun, given, keys, with_ints, has_aux)
    call, as_floats = _StagedCall(fun, given, keys, [], has_aux), list[Key]()
    for key in with_ints if len(with_ints) > 1 else ():
        with contextlib.suppress(Exception):
            call = _StagedCall(fun, given, keys, [*as_floats, key], has_aux)
            as_floats.append(key)
    return call


def _is_float(leaf: Any) -> bool:
    return is_array(leaf) and np.asarray(leaf).dtype.kind in "fc"


def _seeds(fun: Function, staged: Staged, cotangent: Any) -> list[Any]:
    types = staged.result_types
    if cotangent is None:
        if [type.shape for type in types] != [()]:
            raise TracingError(
                f"{current_source()}: {name_of(fun)} returned {staged.result.fill(map(str, types))}"
                ", which is no scalar. Pass weights nested like it, as explain(f, cotangent=v), "
                "or has_aux=True for a pair (value, extras)."
            )
        if is_complex(types[0].dtype):
            raise TracingError(
                f"{current_source()}: {name_of(fun)} returned a complex number, which has no one "
                "gradient. Return .real or abs of it, or pass cotangent=1 if it is holomorphic."
            )
        cotangent = staged.result.fill([1.0])
    seeds: list[Any] = staged.result.match(cotangent, types, "cotangent")
    return [None if seed is None else seed.copy() for seed in seeds]


def _parameters(fun: Function) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(fun).parameters.values())
    except (TypeError, ValueError):  # a function written in C
        return []


def _name(parameters: list[inspect.Parameter], key: Key) -> str:
    if isinstance(key, str):
        return key
    for position, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return f"{parameter.name}[{key - position}]"
        if position == key:
            return parameter.name
    return f"args[{key}]"
