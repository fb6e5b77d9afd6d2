"""The rules of `settle`, which corrects slopes at a singular point and passes them on elsewhere."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import primitives as p
from ..ir import Operand, bind, evaluate
from ..ir.flags import Flags
from ..primitives.ties import settle_p
from .derivative import Derivative
from .findings import Findings
from .limits import close
from .probes import SOLVER_ERRORS, Array, Run
from .resolve import resolve


def settle(
    derivative: Derivative,
    findings: Sequence[Operand],
    arguments: Sequence[Operand],
    slopes: Sequence[Operand],
) -> list[Operand]:
    if not slopes:
        return []
    return bind(settle_p, *findings, *arguments, *slopes, derivative=derivative, count=len(slopes))


@settle_p.rule
def _settle_evaluate(*arrays: Any, derivative: Derivative, count: int, run: Run = evaluate) -> Any:
    findings, arguments, slopes = [*arrays[:3]], [*arrays[3:-count]], [*arrays[-count:]]
    if run is evaluate and any(map(np.any, findings)):  # a kernel has done this itself
        findings = derivative.confirmed(findings, arguments, slopes)
    clash, doubt, pole = findings
    if clash.any():
        clash = clash & run(derivative.cancellation, arguments)[0]
    if not (clash | doubt | pole).any():
        return slopes
    met = Findings(None, None, clash, doubt, pole)
    settled = resolve(derivative, met, arguments, slopes, run)
    if derivative.has_terms and (split := _split(derivative, arguments, run)):
        is_spoilt, *groups = split
        met = met._replace(clash=is_spoilt)
        return list(map(_merged, settled, *_by_terms(derivative, met, arguments, groups, run)))
    return settled


def _split(derivative: Derivative, arguments: list[Array], run: Run) -> list[Array] | None:
    """The lanes in which a kink in some terms may hide a slope in others, and groups of terms."""
    for proposal in derivative.proposals:
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(*SOLVER_ERRORS):
            if (found := run(proposal, arguments))[0].any():
                return found
    return None


def _by_terms(
    derivative: Derivative, met: Findings, arguments: list[Array], groups: list[Array], run: Run
) -> tuple[list[Array], list[Array]]:
    """The chain rule's slopes, and those with the share of each group of terms corrected.

    The first are found again, because an enclosing limit passes `settle` its own.
    """
    part, count = derivative.of_terms, len(derivative.values.outputs)
    every, *each = (derivative.term_arguments(arguments, x) for x in (groups[0] | True, *groups))
    totals = chained = run(part.values_and_slopes, every)[count:]
    for given in each:
        before = run(part.values_and_slopes, given)[count:]
        rows = zip(totals, before, resolve(part, met, given, before, run), strict=True)
        totals = [np.where(a == b, x, x - a + b) for x, a, b in rows]
    return chained, totals


def _merged(settled: Array, chained: Array, by_terms: Array) -> Array:
    """The terms count only where the function as a whole has kept its conventions."""
    is_kept = close(settled, chained) | np.isnan(settled)
    return np.where(is_kept & (by_terms != chained) & np.isfinite(chained), by_terms, settled)


@settle_p.rule
def _settle_jvp(
    primals: list[Operand], tangents: list[Operand | None], *, derivative: Derivative, count: int
) -> tuple[list[Operand], list[Operand | None]]:
    # The derivative that is now being taken will settle the tangents, as its own slopes.
    return bind(settle_p, *primals, derivative=derivative, count=count), tangents[-count:]


@settle_p.rule
def _settle_batch(
    size: int, operands: list[Operand], batched: list[bool], *, derivative: Derivative, count: int
) -> tuple[list[Operand], Flags]:
    batches = (*derivative.batches, (size, tuple(batched[3:-count])))
    slopes = p.with_batch_axis(size, operands[-count:], batched[-count:])
    in_lanes = dataclasses.replace(derivative, batches=batches)
    findings = p.with_batch_axis(size, operands[:3], batched[:3])
    return settle(in_lanes, findings, operands[3:-count], slopes), (True,) * count
