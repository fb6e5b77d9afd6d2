"""Sorting states into the fewest templates, and saying why some cannot share one."""

from __future__ import annotations

from collections.abc import Container, Sequence

from ...tracer.regions import RegionError
from . import values as v
from .growth import LoopShape
from .plan import Plan
from .states import State
from .templates import MismatchError, Template

_MOST_VARIANTS = 8  # of one block


def templates_for(
    plan: Plan, states: Sequence[State], loose: Container[int] = (), loop: LoopShape | None = None
) -> list[Template]:
    """As few as will do, so that each state is in one."""
    templates: list[Template] = []
    for block in dict.fromkeys(each.block for each in states):
        here = [each for each in states if each.block == block]
        try:
            templates.append(Template(plan, here, loose, loop))
        except MismatchError as mismatch:
            templates += _variants(plan, here, mismatch, loop)
    return templates


def _variants(
    plan: Plan, states: list[State], mismatch: MismatchError, loop: LoopShape | None
) -> list[Template]:
    variants: list[Template] = []
    for each in states:
        for k, others in enumerate([*(variant.states for variant in variants), []]):
            try:
                variants[k : k + 1] = [Template(plan, [*others, each], (), loop)]
                break
            except MismatchError as error:
                if not others:
                    raise RegionError(describe(plan, states, error)) from None
    if len(variants) > _MOST_VARIANTS:
        raise RegionError(describe(plan, states, mismatch))
    return variants


def describe(plan: Plan, states: Sequence[State], mismatch: MismatchError) -> str:
    """Why the states have no template, in words."""
    (root, *_), values = mismatch.args
    places = {key: place for each in states for key, (place, _) in each.writes.items()}
    name = getattr(places[root], "name", "a value") if root in places else plan.names[root]
    kinds = list(dict.fromkeys(map(v.describe, values)))
    if len(kinds) > 1:
        return f"{name} is {kinds[0]} at one time and {kinds[1]} at another"
    return f"{name} is {kinds[0]} that changes, which no program can hold"
