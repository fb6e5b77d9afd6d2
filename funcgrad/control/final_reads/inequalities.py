"""Whether linear inequalities contradict each other, by Fourier-Motzkin elimination."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ..affine import Affine

_MOST_INEQUALITIES = 200


def is_impossible(forms: Iterable[Affine]) -> bool:
    """True only if no integers make every form at least zero. An atom lies within its size."""
    system = list(forms)
    for atom in {atom: None for form in system for atom in form.terms}:
        if atom.size is not None:
            system += [Affine.of(0, atom), Affine.of(atom.size - 1, atom, -1)]
    while len(system) <= _MOST_INEQUALITIES:
        system = _strongest(system)
        if any(form.offset < 0 and not form.terms for form in system):
            return True
        signs = [(atom, n > 0) for form in system for atom, n in form.terms.items()]
        if not signs:
            break
        atom, _ = min(signs, key=lambda x: signs.count((x[0], True)) * signs.count((x[0], False)))
        lower, upper = ([x for x in system if sign * x.terms.get(atom, 0) > 0] for sign in (1, -1))
        system = [form for form in system if atom not in form.terms] + [
            Affine.of(0).plus(x, -y.terms[atom]).plus(y, x.terms[atom])
            for x in lower
            for y in upper
        ]
    return False


def _strongest(system: list[Affine]) -> list[Affine]:
    """In lowest terms, which rounds to integers, and with the strongest of those that are alike."""
    found: dict[object, Affine] = {}
    for form in system:
        unit = math.gcd(*form.terms.values()) or 1
        lowest = Affine(form.offset // unit, {x: n // unit for x, n in form.terms.items()})
        key = frozenset(lowest.terms.items())
        if key not in found or lowest.offset < found[key].offset:
            found[key] = lowest
    return list(found.values())
