"""The rules of `settle`, which corrects slopes at a singular point and passes them on elsewhere."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import primitives as p
from ..ir import Operand, bind, evaluate
from ..ir.flags import Flags
from ..primitives.ties import settle_p
from .derivative import Derivative
from .findings import Findings
from .probes import Run
from .resolve import resolve
from .screening import screened
from .splitting import by_terms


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
        findings, slopes = screened(derivative, findings, arguments, slopes)
    clash, doubt, pole = findings
    if clash.any():
        clash = clash & run(derivative.cancellation, arguments)[0]
    if not (clash | doubt | pole).any():
        return slopes
    met = Findings(None, None, clash, doubt, pole)
    settled = resolve(derivative.mended, met, arguments, slopes, run)
    return by_terms(derivative, met, arguments, settled, run) if derivative.has_terms else settled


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
