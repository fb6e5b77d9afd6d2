"""What a kernel can do for a flagged call by itself, which spares most of them a limit."""

from __future__ import annotations

from collections.abc import Sequence

from .. import primitives as p
from ..ir import Operand, evaluate, type_of
from ..primitives import Term
from ..primitives.ties import point_p
from .derivative import Derivative
from .findings import any_of, anywhere, both, either, when


def screened(
    derivative: Derivative,
    findings: Sequence[Operand],
    arguments: list[Operand],
    slopes: list[Operand],
) -> tuple[list[Operand], list[Operand]]:
    """The clash, doubt and pole that still call for a limit, and the mended slopes.

    A clash remains only where the ties seem to cancel. One that cannot be judged is a doubt.
    """
    (clash, doubt, pole), no = findings, p.zeros(type_of(findings[0]))
    if derivative.mended is not derivative:
        mended, count = derivative.mended.values_and_slopes, len(slopes)
        slopes = when(anywhere(clash), lambda: evaluate(mended, arguments)[-count:], slopes)
    if derivative.tests_call_back:  # the user's own code may refuse another point
        return [no, either(clash, doubt), pole], slopes
    if not derivative.has_line_test:
        return [no, *_ending(derivative, [either(clash, doubt), pole], arguments)], slopes
    is_missed, is_unsure = _by_lines(derivative, clash, arguments, slopes)
    if point_p in derivative.function.primitives:
        rest = _ending(derivative, [either(is_unsure, doubt), pole], arguments)
        return [is_missed, *rest], slopes
    if derivative.possible.doubt or derivative.possible.pole:
        doubt, pole = _ending(derivative, [doubt, pole], arguments)
    return [is_missed, either(is_unsure, doubt), pole], slopes


def _by_lines(
    derivative: Derivative, clash: Operand, arguments: list[Operand], slopes: list[Operand]
) -> tuple[Operand, Operand]:
    """The lanes in which the chain rule has missed a slope, and those in which it may have."""
    no = p.zeros(type_of(clash))

    def first() -> list[Operand]:
        if derivative.cotangents is None or derivative.basis_axes:
            return evaluate(derivative.cancellation, arguments)
        return evaluate(derivative.cancellation_by_gradient, arguments + slopes)

    def second() -> list[Operand]:
        return [any_of(evaluate(derivative.second_line, arguments + slopes)[:2])]

    def by_terms() -> list[Operand]:
        return evaluate(derivative.proposals[0], arguments)[:1]

    found = when(anywhere(clash), first, [no] * 4)
    is_missed, is_unsure, errs, ends = (both(clash, x) for x in found)
    is_clean = both(clash, (~Term(any_of([is_missed, is_unsure, errs]))).operand)
    further = [(is_clean, second), *[(either(errs, ends), by_terms)] * derivative.has_terms]
    for lanes, test in further:
        is_unsure = either(is_unsure, both(lanes, *when(anywhere(lanes), test, [no])))
    return is_missed, is_unsure


def _ending(
    derivative: Derivative, findings: list[Operand], arguments: list[Operand]
) -> list[Operand]:
    """A tie that lasts, as on the diagonal of a matrix of distances, is not singular."""

    def counted() -> list[Operand]:
        programs = derivative.ties, derivative.lasting_ties
        here, there = (Term(evaluate(x, arguments)[0]) for x in programs)
        ends = p.reshape(anywhere((here != there).operand), (1,) * len(derivative.batches))
        return [both(x, p.broadcast(ends, x.shape)) for x in findings]

    return when(any_of(map(anywhere, findings)), counted, findings)
