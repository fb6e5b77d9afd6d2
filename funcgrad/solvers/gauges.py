"""The values inside a function that give away a jump which no one operation shows.

Continuous operations compose to a continuous function. So wherever it jumps, some operation is at
a pole, or saturates, or tests for equality, or is not known to be continuous. Each is judged alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import primitives as p
from ..control import scan_p, while_p
from ..control.solver.primitive import solver_p
from ..frontend.staging.closure import Closure
from ..ir import Equation, Operand, Program, has_derivative, is_real_float, type_of
from ..ir.dtypes import is_complex
from ..ir.flags import Flags
from ..primitives import Term
from ..primitives.complex_functions import parts
from ..primitives.elementwise import where
from ..primitives.linear import stop_gradient_p
from ..singular.witnesses import calls_python
from .switch_rules import switches_of
from .switches import Gauge, readings

_SATURATION = 8.0  # beyond this argument, such functions as tanh are flat
_LEAST_POWER = 0.25  # a smaller one rises from zero as a step does
_HIGH_POWER = 16


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SATURATING = _names(
    "exp exp2 expm1 sinh cosh tanh logistic arctan arcsinh"
    " complex_exp complex_exp2 complex_expm1 complex_sinh complex_cosh complex_tanh"
)
_LOGARITHMS = _names("log log2 log10 complex_log complex_log2 complex_log10 complex_reciprocal")
_QUOTIENTS = _names("divide complex_divide")
_TESTS = _names("equal not_equal isnan isinf isfinite")
_DECOMPOSITIONS = _names("eig eigh svd qr roots pseudoinverse")
# Their results jump wherever their panels or steps change, but the exact solutions do not.
_INTEGRATORS = _names("quad solve_ivp odeint")
_CLAMPS = _names("maximum minimum logaddexp")
_EVEN = _names("square power hypot sqrt cos cosh")  # they may hide a change of sign


def _real_parts(x: Operand) -> list[Any]:
    if is_complex(x.dtype):
        return list(parts(Term(x)))
    return [Term(p.convert(x, np.dtype(np.float64)))]


def _is_black_box(equation: Equation) -> bool:
    """Whether only its results can tell that it jumps. A loop may sharpen any slope into a step."""
    primitive, traits = equation.primitive, equation.primitive.traits
    if primitive is solver_p and equation.params["rule"].__name__ in _INTEGRATORS:
        return False
    is_routine = primitive.name in _DECOMPOSITIONS or primitive in (scan_p, while_p)
    return traits.custom_rule or traits.opaque or is_routine


def _is_sealed(equation: Equation) -> bool:
    """Whether a black box has slopes, and no values inside it that show all of its jumps."""
    primitive = equation.primitive
    if primitive.traits.custom_rule and primitive is not solver_p:
        return calls_python(equation.params["program"])
    return _is_black_box(equation) and (primitive is solver_p or primitive.name in _DECOMPOSITIONS)


def _results(equation: Equation) -> list[Any]:
    is_opaque = equation.primitive.traits.opaque  # the others' integers are counts and flags
    results = (y for y in equation.outputs if is_opaque or has_derivative(y.dtype))
    return [x for y in results if not type_of(y).is_tape for x in _real_parts(y)]


def _sealed_results(equation: Equation, _: Flags, __: Program) -> list[Operand]:
    return [x.operand for x in _results(equation)] if _is_sealed(equation) else []


def _saturating(equation: Equation, varies: Flags) -> list[Any]:
    """Arguments of order one, far outside which the result is all but constant or infinite."""
    primitive, operands = equation.primitive, equation.operands
    if primitive.name in _SATURATING or primitive.traits.special:
        return [_real_parts(x)[0] for x, flag in zip(operands, varies, strict=True) if flag]
    if primitive.name == "power" and is_real_float(operands[0].dtype):
        x, y = map(Term, operands)
        if not isinstance(y.operand, np.ndarray) or np.any(abs(y.operand) > _HIGH_POWER):
            return [y * np.log(abs(x))]
    return []


def _poles(equation: Equation, varies: Flags) -> list[Any]:
    name, operands = equation.primitive.name, equation.operands
    if name in _LOGARITHMS or (name in _QUOTIENTS and varies[1]):
        found = _real_parts(operands[-1])
        return found if len(found) == 1 else [np.hypot(*found)]
    if name == "power" and varies[0] and is_real_float(operands[0].dtype):
        x, y = map(Term, operands)
        if not isinstance(y.operand, np.ndarray) or np.any(y.operand < _LEAST_POWER):
            return [where(y < _LEAST_POWER, x, 1)]
    return [np.cos(Term(operands[0]))] if name == "tan" else []


def _divisors(equation: Equation, varies: Flags, _: Program) -> list[Operand]:
    # An argument may also come in from far out and go back, as in a narrow pulse.
    dips = [_SATURATION + abs(x) for x in _saturating(equation, varies)]
    return [x.operand for x in _poles(equation, varies) + dips]


def _divisors_and_switches(equation: Equation, varies: Flags, program: Program) -> list[Operand]:
    return _divisors(equation, varies, program) + switches_of(equation, program, kinks=False)


def _levels(equation: Equation, varies: Flags, program: Program) -> list[Operand]:
    name, operands = equation.primitive.name, equation.operands
    bounded = (np.maximum(x, -_SATURATION) for x in _saturating(equation, varies))
    found = [np.minimum(x, _SATURATION) for x in bounded]
    # A switch that stays at zero, as that of `max(x, 0) > 0` does, has no slope to find it by.
    found += [Term(x) == 0 for x in switches_of(equation, program, kinks=False)]
    is_test = name in _TESTS or (name == "convert" and equation.params["dtype"].kind == "b")
    if _is_black_box(equation):
        found += [] if _is_sealed(equation) else _results(equation)
    elif (is_test or name in _CLAMPS) and has_derivative(operands[0].dtype):
        found += _real_parts(equation.outputs[0])
    return [x.operand for x in found]


def _markers(equation: Equation, varies: Flags, program: Program) -> list[Operand]:
    name, operands = equation.primitive.name, equation.operands
    found = [x for flag in (False, True) for x in switches_of(equation, program, kinks=flag)]
    terms = _poles(equation, varies) + _saturating(equation, varies)
    is_square = name in ("multiply", "contract") and operands[0] is operands[1]
    if is_square or name in _EVEN | _QUOTIENTS or _is_black_box(equation):
        given = (x for x, flag in zip(operands, varies, strict=True) if flag)
        floats = (x for x in given if has_derivative(x.dtype) and not type_of(x).is_tape)
        terms += [y for x in floats for y in _real_parts(x)]
    elif name in ("arcsin", "arccos", "arccosh", "arctanh", "log1p"):
        terms.append(abs(Term(operands[0])) - 1)
    elif name == "logaddexp":
        terms.append(Term(operands[0]) - Term(operands[1]))
    return found + [x.operand for x in terms]


def _overruled(equation: Equation, _: Flags, __: Program) -> list[Operand]:
    primitive = equation.primitive
    is_ruled = primitive.traits.custom_rule and primitive is not solver_p
    return [np.zeros(1)] if is_ruled or primitive is stop_gradient_p else []


def _quotients(equation: Equation, varies: Flags, _: Program) -> list[Operand]:
    name, last = equation.primitive.name.removeprefix("complex_"), equation.operands[-1]
    if name == "power" and varies[0] and not (isinstance(last, np.ndarray) and np.all(last >= 0)):
        return [np.ones(())]
    return [np.ones(())] if name in ("divide", "reciprocal") and varies[-1] else []


def has_quotient(f: Closure) -> bool:
    return readings(f, _HAS_QUOTIENT) is not None


_HAS_QUOTIENT = Gauge(_quotients)
_WITHIN_RULES: Gauge = Gauge(_divisors_and_switches, lambda _: _WITHIN_RULES)

DIVISORS = Gauge(_divisors, lambda _: _WITHIN_RULES)
"""The function may jump where one of these comes near zero."""

LEVELS: Gauge = Gauge(_levels, lambda _: LEVELS)
"""The function may jump where one of these does."""

RESULTS: Gauge = Gauge(_sealed_results, lambda _: RESULTS)
"""The same holds for these, whose jumps may be far smaller than their smooth changes."""

MARKERS: Gauge = Gauge(_markers, lambda program: None if calls_python(program) else MARKERS)
"""One of these that passes through zero at a jump may tell how that moves."""

OVERRULED: Gauge = Gauge(_overruled, lambda _: OVERRULED)
"""There is one for each place where the user may have given the function a slope that it lacks."""
