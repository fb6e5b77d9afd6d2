"""Programs: straight lists of equations, each applying a primitive to typed operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np

from ..lazy import cached_property
from .dims import ArrayType
from .errors import TracingError
from .printer import format_program
from .source import Source
from .traits import Traits

if TYPE_CHECKING:
    from .trace import Trace


class Var:
    """A value that a program receives or computes. It is assigned once."""

    __slots__ = ("dtype", "shape", "trace", "type")

    def __init__(self, type: ArrayType, trace: Trace | None = None) -> None:
        self.type = type
        self.shape, self.dtype = type
        self.trace = trace

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.type.size

    def __repr__(self) -> str:
        return f"Var({self.type})"


Operand: TypeAlias = Var | np.ndarray[Any, Any]
"""A variable or a constant. A constant is an ndarray, of rank 0 too, and is never written to."""


def type_of(operand: Operand) -> ArrayType:
    return operand.type if isinstance(operand, Var) else ArrayType(operand.shape, operand.dtype)


_RULES = ("infer", "evaluate", "jvp", "transpose", "batch", "mask", "partial_eval")

Function = TypeVar("Function", bound=Callable[..., Any])


class Primitive:
    """An operation, with its `Traits` and one rule for each thing that can be done to it.

    Every rule also takes the equation's parameters, which are hashable, as keywords.

    - `infer(*types)` gives the result's type.
    - `evaluate(*arrays)` computes it with NumPy. It may return a view and never writes.
    - `evaluate_in_place(*arrays)` may overwrite the first array. An `in_place` primitive has it,
      and a `library` one may.
    - `jvp(primals, tangents)` gives `(result, tangent)`. A zero tangent is `None`.
    - `transpose(cotangent, *operands)` adds to those operands that are `Accumulator`s.
    - `batch(size, operands, batched)` gives the result with a leading batch axis; operands
      flagged in `batched` have one too.

    With `multiple_results`, each result above is a list, and `batch` gives `(results, batched)`.

    A primitive that holds a program may give known results from operands that include tangents.
    Its `partial_eval(equation, linear, prices)` gives the known and the linear equations that
    replace it. Its `mask(size, active, operands, batched)` batches it for the `active` lanes, and
    gives `(results, batched, kept)`; see `batching.mask`.
    """

    infer: Callable[..., Any]
    evaluate: Callable[..., Any]
    evaluate_in_place: Callable[..., Any]
    jvp: Callable[..., Any]
    transpose: Callable[..., None]
    batch: Callable[..., Any]
    mask: Callable[..., Any]
    partial_eval: Callable[..., tuple[list[Equation], list[Equation]]]

    registry: dict[str, Primitive] = {}  # noqa: RUF012 (shared on purpose)

    def __init__(self, name: str, traits: Traits, *, multiple_results: bool = False) -> None:
        self.name = name
        self.multiple_results = multiple_results
        self.traits = traits
        Primitive.registry[name] = self

    def rule(self, function: Function) -> Function:
        """Install `_<primitive>_<rule>` as the rule that ends its name."""
        (name,) = (name for name in _RULES if function.__name__.endswith(f"_{name}"))
        setattr(self, name, function)
        return function

    def __repr__(self) -> str:
        return self.name


class Equation(NamedTuple):
    primitive: Primitive
    operands: tuple[Operand, ...]
    outputs: tuple[Var, ...]
    params: Mapping[str, Any]
    source: Source

    def rule(self, name: str) -> Callable[..., Any]:
        """The primitive's rule of that name, or an error that points to the user's line."""
        if (rule := getattr(self.primitive, name, None)) is None:
            raise TracingError(
                f"{self.source}: {self.primitive} has no {name} rule, which this transform needs. "
                "Use the other mode of differentiation, or move the operation out of the function."
            )
        return rule

    def subprograms(self) -> Iterator[Program]:
        for param in self.params.values():
            if isinstance(param, Program):
                yield param
            elif isinstance(param, tuple) and param and isinstance(param[0], Program):
                yield from param

    @property
    def has_effect(self) -> bool:
        return self.primitive.traits.effect or any(inner.has_effect for inner in self.subprograms())


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A closed function: each variable that it reads is an input or an earlier output."""

    inputs: tuple[Var, ...]
    equations: tuple[Equation, ...]
    outputs: tuple[Operand, ...]
    derived: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def input_types(self) -> list[ArrayType]:
        return [var.type for var in self.inputs]

    @property
    def output_types(self) -> list[ArrayType]:
        return [type_of(output) for output in self.outputs]

    @cached_property
    def has_effect(self) -> bool:
        return any(equation.has_effect for equation in self.equations)

    @cached_property
    def primitives(self) -> dict[Primitive, Equation]:
        """Each primitive that is applied at any depth, and the first equation that applies it."""
        found: dict[Primitive, Equation] = {}
        for equation in self.equations:
            found.setdefault(equation.primitive, equation)
            for inner in equation.subprograms():
                for primitive, first in inner.primitives.items():
                    found.setdefault(primitive, first)
        return found

    @cached_property
    def last_uses(self) -> dict[Var, int]:
        """The position of the last equation that reads each variable; past the end for outputs."""
        readers = [*(equation.operands for equation in self.equations), self.outputs]
        return {x: at for at, read in enumerate(readers) for x in read if isinstance(x, Var)}

    def __repr__(self) -> str:
        return format_program(self)


P = ParamSpec("P")
T = TypeVar("T")


def memoized(
    transform: Callable[Concatenate[Program, P], T],
) -> Callable[Concatenate[Program, P], T]:
    """Keep a transform's result on its program, so that it lives exactly as long."""

    @functools.wraps(transform)
    def cached(program: Program, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (transform, args, tuple(kwargs.items()))
        if key not in program.derived:
            program.derived.setdefault(key, transform(program, *args, **kwargs))
        result: T = program.derived[key]
        return result

    return cached
