"""From the regions that a branch chooses between to one `cond`, and the states that follow it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .... import control
from .... import primitives as p
from ....ir import Operand, Var, bind, evaluate
from ....primitives.check import check_p
from ...tracer.operands import elementwise
from .leaves import Key
from .plan import Plan
from .states import CERTAIN, Outcome, State, negation
from .templates import Template
from .variants import templates_for

NEVER = np.array(False)


def any_of(guards: Sequence[Operand]) -> Operand:
    if any(x for x in guards if not isinstance(x, Var)):
        return CERTAIN
    unknown: list[Operand] = [x for x in guards if isinstance(x, Var)]
    return functools.reduce(partial(elementwise, np.bitwise_or), unknown) if unknown else NEVER


def guards_of(templates: Sequence[Template], states: Sequence[State]) -> list[Operand]:
    """For each template, whether the run is in one of those states that are among its own."""
    mine = [[x.guard for x in states if x in template.states] for template in templates]
    return [CERTAIN if len(guards) == len(states) > 0 else any_of(guards) for guards in mine]


def leaves_of(
    templates: Sequence[Template], states: Sequence[State], spares: Mapping[Key, Operand | None]
) -> list[Operand]:
    """The value of each leaf of `spares`, in whichever of the states the run is in."""
    rows: list[tuple[Operand, dict[Key, Operand]]] = [
        (each.guard, {key: leaf.read(k) for key, leaf in template.leaves.items() if key in spares})
        for template in templates
        for k, each in enumerate(template.states)
        if each in states
    ]
    chosen: dict[Key, Operand] = {}
    for guard, row in rows:
        keys = [key for key, x in row.items() if chosen.setdefault(key, x) is not x]
        if keys:
            sides: list[Any] = [
                partial(list, [each[key] for key in keys]) for each in (chosen, row)
            ]
            chosen.update(zip(keys, control.cond(guard, sides), strict=True))
    return [
        chosen[key] if key in chosen else p.zeros(key[1]) if spare is None else spare
        for key, spare in spares.items()
    ]


def spares_of(templates: Sequence[Template]) -> dict[Key, Operand | None]:
    return {key: leaf.spare for each in templates for key, leaf in each.leaves.items()}


def finished(
    outcome: Outcome, results: Callable[[], Sequence[Operand]]
) -> Callable[..., list[Operand]]:
    """End the region with these results. Gives the function that records it, on its inputs."""
    with outcome.region.entered():
        if outcome.error is not None:
            outcome.error.bind(outcome.error.operands)
        program, captured = outcome.region.trace.finish(results())
    return lambda *inputs: evaluate(program, [*captured, *inputs])


def require_not(guard: Operand, outcome: Outcome) -> None:
    """Record a region that can only raise."""
    error, equations = outcome.error, outcome.region.trace.equations
    if error is not None and not error.operands and not any(x.has_effect for x in equations):
        bind(check_p, negation(guard), failure=error.failure)
    else:
        control.cond(guard, [list, finished(outcome, list)])


def join(plan: Plan, guard: Operand, if_false: Outcome, if_true: Outcome) -> list[State]:
    """Record the branch. States that fit one template become one."""
    sides = if_false, if_true
    templates = templates_for(plan, [*if_false.states, *if_true.states])
    spares = spares_of(templates)
    # A template that holds just the states of one side needs no guard from the branch.
    guards: dict[int, Operand] = {0: CERTAIN} if len(templates) == 1 else {}
    for k, template in enumerate(templates):
        for side in sides:
            if k not in guards and set(template.states) == set(side.states):
                guards[k] = guard if side is if_true else negation(guard)
    asked = [k for k in range(len(templates)) if k not in guards]

    def results(side: Outcome) -> list[Operand]:
        chosen = guards_of([templates[k] for k in asked], side.states)
        return [*chosen, *leaves_of(templates, side.states, spares)]

    outputs = control.cond(guard, [finished(side, partial(results, side)) for side in sides])
    guards.update(zip(asked, outputs, strict=False))
    operands = dict(zip(spares, outputs[len(asked) :], strict=True))
    return [template.build(operands, guards[k]) for k, template in enumerate(templates)]
