"""One traced call of a function that has its own rule."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import primitives as p
from ... import tree
from ...control.custom.pullback import pullback
from ...control.custom.rules import Rule, custom_jvp_p
from ...ir import (
    ArrayType,
    Operand,
    Primitive,
    Program,
    TracingError,
    UnknownValueError,
    Var,
    attributed_to,
    bind,
    current_source,
    evaluate,
    has_derivative,
    prune,
    record,
    type_of,
    value_of,
)
from ...ir.trace import EscapedTracerError
from ..rewriter import rewritten
from ..tracer import TracedArray, from_operand, is_weak, to_operand
from ..tracer.state import state
from .boundary import Template, is_array, separate, to_input
from .linearization import tangent_type
from .stage import Input, Staged, stage
from .subfunction import results_of
from .transformed import Function, name_of

_NUMPY_ROUTINE = type(np.sum)


class CustomCall:
    """Traces a function and its rules on the same arguments."""

    def __init__(
        self, fun: Function, args: Sequence[Any], kwargs: Mapping[str, Any], nondiff: Sequence[int]
    ) -> None:
        self.name, self.source = name_of(fun), current_source()
        args = self._by_position(fun, args, kwargs)
        if not all(-len(args) <= k < len(args) for k in nondiff):
            raise self._error(f"has {len(args)} arguments, but nondiff_argnums={nondiff}.")
        self.count = len(args)
        self.fixed = {k: args[k] for k in sorted(k % len(args) for k in nondiff)}
        self.held = [x for x in tree.leaves(self.fixed) if isinstance(x, TracedArray)]
        self.leaves, self.template = separate(
            tuple(x for k, x in enumerate(args) if k not in self.fixed)
        )
        self.operands = [to_operand(x) for x in self.held]
        self.operands += map(to_input, self.leaves)
        self.types = [type_of(x) for x in self.operands]
        self.known = {id(x): n for x in self.held if (n := _as_count(x)) is not None}
        self.body = self._stage(
            lambda fixed, primals, _: rewritten(fun)(*self._merged(fixed, primals))
        )

    def bind(self, primitive: Primitive, rules: Sequence[Function]) -> Any:
        """Record the call.

        The rule is traced now, while what it closes over is alive and has the values that it had
        at the call. Rules may recurse, so one that is met inside a rule is traced when needed.
        """
        outcome: Staged | Exception | None = None
        if not state.is_in_rule:
            try:
                outcome = self._stage_rule(primitive, rules)
            except Exception as error:  # it matters only if the call is differentiated
                outcome = error
        closed = outcome.captured if isinstance(outcome, Staged) else []
        captured = list(dict.fromkeys([*self.body.captured, *closed]))

        def make() -> Program:
            if isinstance(outcome, Exception):
                raise outcome
            staged = outcome or self._stage_rule(primitive, rules, late=True)
            return _taking(staged, captured, copies=2)

        results = bind(
            primitive,
            *captured,
            *self.operands,
            program=_taking(self.body, captured, copies=1),
            rule=Rule(self.name, len(captured) + len(self.held), make),
        )
        return results_of(self.body.result, results, self.body.weak)

    def _error(self, message: str) -> TracingError:
        return TracingError(f"{self.source}: {self.name} {message}")

    def _by_position(self, fun: Function, args: Any, kwargs: Any) -> Sequence[Any]:
        with contextlib.suppress(ValueError):  # some built-in functions have no signature
            if not isinstance(fun, np.ufunc):
                signature = inspect.signature(fun)
                bound = signature.bind(*args, **kwargs)
                if not isinstance(fun, _NUMPY_ROUTINE):  # whose defaults stand for "not given"
                    bound.apply_defaults()
                args, kwargs = bound.args, kwargs.keys() & bound.kwargs.keys()
        if kwargs:
            raise self._error(f"has a rule, which cannot take the keyword-only {min(kwargs)!r}.")
        return args

    def _merged(self, fixed: Sequence[Any], primals: Sequence[Any]) -> list[Any]:
        sources = iter(primals), iter(fixed)
        return [next(sources[k in self.fixed]) for k in range(self.count)]

    def _stage(self, function: Function, *, tangents: bool = False, late: bool = False) -> Staged:
        """Trace `function(nondiff arguments, other arguments, the tangents of their arrays)`."""
        inputs = [
            Input(type_of(x), is_weak(leaf), None if late and isinstance(x, Var) else x)
            for x, leaf in zip(self.operands, self.held + self.leaves, strict=True)
        ]
        start, end = len(self.held), len(inputs)

        def arrange(tracers: list[Any]) -> Any:
            inner = {id(x): y for x, y in zip(self.held, tracers, strict=False)} | self.known
            fixed = [
                tree.map(lambda x: inner.get(id(x), x), each)
                if any(id(x) in inner for x in tree.leaves(each))
                else each
                for each in self.fixed.values()
            ]
            pairs = zip(self.leaves, tracers[start:end], strict=True)
            primals = self.template.fill(x if type(x) in (int, bool) else y for x, y in pairs)
            return (fixed, primals, tracers[end + start :]), {}

        function.__name__ = self.name
        slopes = [each._replace(origin=None) for each in inputs] if tangents else []
        return stage(function, inputs + slopes, arrange)

    def _stage_rule(
        self, primitive: Primitive, rules: Sequence[Function], *, late: bool = False
    ) -> Staged:
        if not rules:
            method = primitive.name.replace("custom_", "def")
            raise self._error(f"has no rule yet. Give it one with {self.name}.{method}.")
        apply = self._apply_jvp if primitive is custom_jvp_p else self._apply_vjp

        def derivative(*arguments: Any) -> list[Any]:
            return [from_operand(x) for x in apply(*map(rewritten, rules), *arguments)]

        try:
            with state.having(is_in_rule=True):
                return self._stage(derivative, tangents=True, late=late)
        except EscapedTracerError as error:
            if late:
                raise self._error(
                    "has a rule that closes over a traced value, which works for the first "
                    "derivative only. Pass that value as an argument."
                ) from error
            raise

    def _apply_jvp(self, jvp: Function, fixed: Any, primals: Any, tangents: Any) -> list[Operand]:
        given = [dx if has_derivative(dx.dtype) else np.zeros(dx.shape) for dx in tangents]
        with state.having(is_in_jvp_rule=True):
            returned = jvp(*fixed, primals, self.template.fill(given))
        result, slope = self._pair(returned, "jvp", "tangent")
        slopes = self._match(
            self.body.result, slope, self.body.result_types, "tangent", spread=True
        )
        for each in slopes:
            self._require_dependence(each, tangents)
        return self._results(result) + slopes

    def _require_dependence(self, slope: Operand, tangents: list[TracedArray]) -> None:
        """A rule that forgets to multiply by the tangent would give a gradient of zero."""
        if isinstance(slope, Var):
            assert slope.trace is not None
            read = prune(Program((), tuple(slope.trace.equations), (slope,))).last_uses
            if any(dx.operand in read for dx in tangents):
                return
        elif not slope.any():
            return
        message = f"the jvp rule of {self.name} ignores its tangents. Multiply the slope by them."
        with attributed_to(self.source):
            p.check(to_operand(~(abs(from_operand(slope)) > 0)), TracingError, message)

    def _apply_vjp(
        self, fwd: Function, bwd: Function, fixed: Any, primals: Any, tangents: Any
    ) -> list[Operand]:
        result, saved = self._pair(fwd(*self._merged(fixed, primals)), "fwd", "residuals")
        outputs, types = self._results(result), self.body.result_types

        def backward(cotangent: Any) -> list[Any]:
            returned = bwd(*fixed, saved, cotangent)
            if not isinstance(returned, tuple | list) or len(returned) != len(primals):
                raise self._error(
                    f"has {len(primals)} differentiable arguments, so its bwd rule must return a "
                    f"tuple of as many cotangents, not {tree.flatten(returned)[1]}."
                )
            expected = self.types[len(self.held) :]
            pulled = self._match(self.template, tuple(returned), expected, "cotangents")
            return [from_operand(x) for x in pulled]

        # The residuals are whatever the backward pass closes over.
        inputs = [Input(tangent_type(type)) for type in types]
        staged = stage(backward, inputs, lambda tracers: ([self.body.result.fill(tracers)], {}))
        with attributed_to(self.source):
            given = [to_operand(dx) for dx in tangents]
            slopes = pullback(self.name, staged.program, staged.captured, given)
        pairs = zip(slopes, types, strict=True)
        return outputs + [dy if has_derivative(y.dtype) else p.zeros(y) for dy, y in pairs]

    def _pair(self, returned: Any, rule: str, second: str) -> Sequence[Any]:
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise self._error(
                f"needs its {rule} rule to return a pair (result, {second}), not "
                f"{tree.flatten(returned)[1]}, where * is a leaf."
            )
        return returned

    def _results(self, result: Any) -> list[Operand]:
        leaves, template = separate(result)
        operands, expected = [to_operand(x) for x in leaves], self.body.result_types
        types = [type_of(x) for x in operands]
        if template.structure != self.body.result.structure or types != expected:
            raise self._error(
                f"returns {self.body.result.fill(map(str, expected))}, but its rule gives "
                f"{template.fill(map(str, types))} as that result. Make them agree."
            )
        return operands

    def _match(
        self,
        like: Template,
        given: Any,
        types: Sequence[ArrayType],
        root: str,
        spread: bool = False,
    ) -> list[Operand]:
        """A tangent or cotangent for each array of `like`. `None` stands for a tree of zeros."""
        try:
            parts = _with_zeros(like.structure, given, root)
        except ValueError as error:
            raise self._error(f"has a rule whose {error}.") from None
        parts = [x for k, x in enumerate(parts) if k not in like.statics]
        matched: list[Operand] = []
        for part, type, path in zip(parts, types, like.array_paths(root), strict=True):
            if part is None or not has_derivative(type.dtype):
                matched.append(p.zeros(type))
                continue
            operand = to_operand(part) if is_array(part) or isinstance(part, list) else None
            if operand is None or (operand.shape != type.shape and (operand.shape or not spread)):
                found = repr(part) if operand is None else type_of(operand)
                raise self._error(
                    f"has a rule that gives {found} as {path}, for a value of type {type}. "
                    f"Give an array of shape {type.shape}."
                )
            matched.append(p.broadcast(p.convert(operand, type.dtype), type.shape))
        return matched


def _with_zeros(structure: tree.Structure, given: Any, root: str) -> list[Any]:
    """What `given` has for each leaf of `structure`, with `None` for those below a `None`."""
    if given is None:
        return [None] * structure.leaf_count
    if structure.kind is None:
        return [given]
    shallow = dataclasses.replace(structure, children=(tree.Structure(),) * len(structure.children))
    branches = structure.children, shallow.subtrees(given, root), shallow.paths(root)
    return [leaf for parts in map(_with_zeros, *branches) for leaf in parts]


def _as_count(leaf: TracedArray) -> int | None:
    """The plain value of a traced Python int or bool, if it is known."""
    if leaf.weak and not has_derivative(leaf.dtype):
        with contextlib.suppress(UnknownValueError):
            return value_of(leaf.operand).item()
    return None


def _taking(staged: Staged, captured: list[Var], *, copies: int) -> Program:
    """The program with `(captured, operands)` as inputs. Two `copies` add their tangents."""
    own = staged.program.input_types[len(staged.captured) :]
    group = [x.type for x in captured] + own[: len(own) // copies]

    def call(*inputs: Operand) -> list[Operand]:
        closed = [inputs[captured.index(x)] for x in staged.captured]
        rest = [x for k, x in enumerate(inputs) if k % len(group) >= len(captured)]
        return evaluate(staged.program, closed + rest)

    return record(call, group * copies)
