"""What a primitive declares about itself, so that no pass needs a list of primitives."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .program import Equation

ELEMENTARY_FUNCTION = 30  # about the instructions of an exp or a sin

Cost = Callable[["Equation"], float]
"""A rough count of an equation's arithmetic, by which reverse mode saves it or repeats it."""

Linearity = Callable[["Equation", Set[int]], bool]
"""Whether an equation is linear in the operands at these positions together."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The first three have no default, so that each new primitive has to consider them."""

    cost: Cost
    linear: Linearity | None
    """`None` if it is linear in no operand, or if that depends on the programs that it holds."""
    speculatable: bool | Callable[[Equation], bool]
    """On any values it ends soon, raises nothing, and pulls a zero cotangent back to zero."""

    elementwise: bool = False
    """Each element of the result depends only on the operands' elements at its position."""
    instructions: int = ELEMENTARY_FUNCTION
    """If elementwise, the machine instructions for one element, by which loops are fused."""
    matrixwise: bool = False
    """Each matrix of the result depends only on the operands at its position in the stack."""
    selects: bool = False
    """Each element of the result is that of one operand, chosen by the operands' values."""
    rearranges: bool = False
    """It does no arithmetic, and its parameters alone say where each element comes from."""
    identity: bool = False
    """Its result is its operand. It is a mark for a transform, and is not compiled."""
    view: bool = False
    """Its result takes no memory of its own."""
    in_place: bool = False
    """Its result is the first operand with the second written into it, and may take its memory."""
    fusible: bool = False
    """It is one cheap pass over its elements, which costs less to repeat than to store."""
    implicit: bool = False
    """Tracing adds it where NumPy casts or broadcasts, so it is seldom the user's own operation."""
    call: bool = False
    """Its results are those of its `program` parameter, applied to its operands."""
    custom_rule: bool = False
    """Its derivative is the user's `rule` parameter."""
    trusted: bool = False
    """The ties and poles in its program are a solver's own, not the user's singular points."""
    opaque: bool = False
    """It calls Python, so its results are known only when the program runs."""
    effect: bool = False
    """It must run even if nothing reads its results."""
    library: bool = False
    """A compiled library does its work, and a kernel reaches that by calling its `evaluate`."""
    special: bool = False
    """It is a function of `scipy.special`, which has an error state of its own."""
    takes_complex: bool = False
    """Its rules are right for complex values. Those that only move values need not say so."""

    @property
    def refuses_complex(self) -> bool:
        return not (self.takes_complex or self.rearranges or self.in_place or self.call)


def is_speculatable(equation: Equation) -> bool:
    """Whether it may run where the program would not: before a loop, or in an inactive lane."""
    declared = equation.primitive.traits.speculatable
    inner = (each for program in equation.subprograms() for each in program.equations)
    is_safe = declared(equation) if callable(declared) else declared
    return is_safe and all(map(is_speculatable, inner))


def cost_of(equation: Equation) -> float:
    return equation.primitive.traits.cost(equation)


def per_element(operations: float) -> Cost:
    """The cost of so many operations for each element of the results."""
    return lambda equation: operations * sum(y.size for y in equation.outputs)


def cost_of_programs(equation: Equation) -> float:
    """The cost of running each program that the equation holds once."""
    return sum(cost_of(each) for program in equation.subprograms() for each in program.equations)


def linear_in(*operands: int) -> Linearity:
    """Linear in these operands together, with the others held fixed."""
    return lambda _, positions: positions <= set(operands)


def linear_in_all(equation: Equation, positions: Set[int]) -> bool:
    return True


def bilinear(equation: Equation, positions: Set[int]) -> bool:
    """A product is linear in either factor, but not in both."""
    return len(positions) == 1


def single_pass(linear: Linearity | None, **others: Any) -> Traits:
    """The traits of an operation that is cheap and safe on any values."""
    return Traits(cost=per_element(1), linear=linear, speculatable=True, fusible=True, **others)
