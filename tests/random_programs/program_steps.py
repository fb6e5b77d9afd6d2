"""The steps that random programs are made of. Each adds a line or a few to a `Writer`."""

import math

import numpy as np
from own_rules import OWN_RULES
from program_writer import LARGEST

STEPS = {}

UNARY = """
    -X | np.abs(X) | np.sin(X) | np.cos(X) | np.tanh(X) | np.exp(np.tanh(X)) | np.sqrt(np.abs(X))
    np.log1p(X * X) | np.log(X) | np.sqrt(X) | X ** 2 | X ** 3 | 1 / X | X * 0.5 | X / 3 | X + 0.0
    X * 0.0 | 1 - X | np.sign(X) | np.floor(X) | np.clip(X, -0.5, 1) | np.arctan(X) | X + X
    np.abs(X) ** 1.5 | np.where(X > 0, X, 0) | np.where(np.isfinite(X), X, 1) | np.zeros_like(X)
"""
BINARY = """
    X + Y | X + Y | X - Y | Y - X | X * Y | X * Y | X / Y | X / (1 + Y * Y) | np.maximum(X, Y)
    np.minimum(Y, X) | np.where(X > Y, X, Y * 2) | np.where(Y > 0, X, 0) | np.hypot(X, Y)
    np.logaddexp(X, Y) | X * (Y > 0) | X > Y
"""
EXACT = """
    X + X | X * 3 | X * X | X // 2 | X % 3 | X > 0 | X == 1 | ~X | X & (X > 0) | X.astype(np.int32)
    X.astype(np.uint8) | X.astype(float) | X * np.float32(0.5) | np.maximum(X, 1) | X.astype(int)
"""
CASTS = """
    X.astype(np.float32) | X.astype(float) | X > 0 | np.isnan(X)
    np.where(np.abs(X) < 9, X * 3, 0).astype(int)
"""
LINEAR_ALGEBRA = """
    np.linalg.solve(X, Y) | np.linalg.inv(X) | np.linalg.det(X) | np.linalg.slogdet(X)[1]
    np.linalg.cholesky(X @ X.mT.conj()) | np.linalg.eigvalsh(X)
"""
COMPLEX = """
    X.real | X.imag | X.conj() | np.angle(X) | X * 1j | X + 1j * X[..., ::-1] | np.exp(1j * X.real)
    abs(X) ** 2 | X.astype(np.complex64) | np.fft.fft(X) | np.fft.ifftn(X) | np.fft.rfft(X.imag, 7)
    np.fft.irfft(X, 10, axis=0) | np.arcsinh(X) | X ** (0.5 - 1j)
"""


def step(weight):
    def register(function):
        STEPS[function] = weight
        return function

    return register


def _filled(w, templates, x, y=""):
    template = w.rng.choice(templates.strip().replace("\n", "|").split("|")).strip()
    return template.replace("X", x).replace("Y", y)


def _slice(w, n):
    start, stop = sorted(w.rng.randint(0, n) for _ in range(2))
    choices = [":", ":", "1:", ":-1", "1:-1", "2:", "::-1", "::2", "1::3", "-2::-1", "::-2"]
    positions = [str(w.rng.randrange(-n, n))] * 2 if n else []
    return w.rng.choice([*choices, f"{start}:{stop + 1}", *positions])


def _basic_key(w, x):
    return ", ".join(_slice(w, n) for n in x.shape)


def _fancy_key(w, x):
    shape = w.rng.choice([(), (), w.shape()[:1], w.shape()[:1], w.shape()[:2], x.shape[:1]])
    axes = w.rng.sample(range(x.ndim), w.rng.randint(1, min(2, x.ndim)))
    rest = math.prod(n for axis, n in enumerate(x.shape) if axis not in axes)
    w.require(math.prod(shape) * rest <= LARGEST)
    return ", ".join(w.index(shape, n) if k in axes else ":" for k, n in enumerate(x.shape))


@step(7)
def unary(w):
    w.let(_filled(w, UNARY, w.pick_float()[0]), writable=True)


@step(12)
def binary(w):
    name, x = w.pick_float()
    w.let(_filled(w, BINARY, name, w.operand(x.shape, broadcasts=True)), writable=True)


@step(2)
def cast(w):
    w.let(_filled(w, CASTS, w.pick_float()[0]))


@step(3)
def integer_arithmetic(w):
    name, x = w.pick(lambda x: x.dtype.kind not in "fc")
    if w.chance(0.5):
        w.let(f"np.where({name}, {w.operand(x.shape)}, {w.operand(x.shape, broadcasts=True)})")
    else:
        w.let(_filled(w, EXACT, name))


@step(7)
def view(w):
    name, x = w.pick(np.ndim)
    order = tuple(w.rng.sample(range(x.ndim), x.ndim))
    suffix = f".transpose{order}" if x.ndim > 1 and w.chance(0.4) else f"[{_basic_key(w, x)}]"
    w.let(name + suffix, writable=name in w.writable)


@step(3)
def broadcast(w):
    name, x = w.pick(lambda x: x.ndim < 4)
    axis, n = w.rng.randint(0, x.ndim), w.rng.choice(w.extents)
    shape = (*x.shape[:axis], n, *x.shape[axis:])
    w.require(math.prod(shape) <= LARGEST)
    w.let(f"np.broadcast_to(np.expand_dims({name}, {axis}), {shape}).copy()", writable=True)


@step(4)
def reshape(w):
    name, x = w.pick(np.size)
    shape, rest = [], x.size
    for _ in range(w.rng.randint(0, 2)):
        shape.append(w.rng.choice([n for n in (*range(1, 20), *x.shape) if rest % n == 0]))
        rest //= shape[-1]
    shape.insert(w.rng.randint(0, len(shape)), rest)
    w.let(f"{name}.reshape({tuple(shape)}).copy()", writable=True)


@step(4)
def shift(w):
    name, x = w.pick(np.ndim)
    axis = w.rng.randrange(x.ndim)
    if w.chance(0.5):
        w.let(f"np.roll({name}, {w.rng.choice([1, -1, 2, -3, 17])}, {axis})")
    elif x.dtype.kind in "fc" and w.chance(0.5):
        lead = ":, " * axis
        w.let(f"{name}[{lead}1:] - {name}[{lead}:-1]")
    else:
        widths = [(w.rng.randint(0, 2), w.rng.randint(0, 2)) for _ in x.shape]
        mode = w.rng.choice(["constant", "constant", "edge", "wrap"]) if x.size else "constant"
        w.let(f"np.pad({name}, {widths}, {mode!r})")


@step(4)
def join(w):
    name, x = w.pick_float(1)
    axis, pieces = w.rng.randrange(x.ndim), [name]
    stacks = x.ndim < 3 and w.chance(0.3)
    for _ in range(w.rng.randint(1, 3)):
        n = x.shape[axis] if stacks else w.rng.choice([1, 1, 2, x.shape[axis], *w.extents])
        pieces.append(w.operand((*x.shape[:axis], n, *x.shape[axis + 1 :])))
    w.rng.shuffle(pieces)
    w.let(f"np.{'stack' if stacks else 'concatenate'}([{', '.join(pieces)}], {axis})")


@step(11)
def update(w):
    if not w.writable or w.chance(0.2):
        w.let(f"{w.pick_float(1)[0]}.copy()", writable=True)
    name, x = w.pick(lambda x: x.dtype.kind in "fc", among=w.writable)
    is_fancy = w.chance(0.45)
    key = _fancy_key(w, x) if is_fancy else _basic_key(w, x)
    shape = eval(f"{name}[{key}]", w.names).shape
    value = w.operand(shape, broadcasts=True)
    if w.chance(0.3):
        value = w.rng.choice(["0", "1.5", f"{name}[{key}] * 2", f"np.flip({name}[{key}])"])
    if value.startswith(("v", "np.flip")):  # NumPy leaves some overlapping assignments undefined
        value = f"({value}).copy()"
    if (
        is_fancy
        and w.chance(0.5)
        and np.can_cast(np.result_type(eval(value, w.names)), x.dtype, "same_kind")
    ):
        # Left to broadcast a row over indices of rank 2, NumPy 2.4 reads past the row's end.
        w.run(f"np.add.at({name}, np.s_[{key}], np.broadcast_to({value}, {shape}))")
    else:
        w.run(f"{name}[{key}] {w.rng.choice(['=', '=', '+=', '*='])} {value}")
    w.read.discard(name)


@step(5)
def gather(w):
    name, x = w.pick(np.ndim)
    w.let(f"{name}[{_fancy_key(w, x)}].copy()", writable=True)


@step(8)
def reduce(w):
    name, x = w.pick(np.ndim)
    axes = tuple(w.rng.sample(range(x.ndim), w.rng.randint(1, x.ndim)))
    count = math.prod(x.shape[axis] for axis in axes)
    functions = ["sum"] * 5 + ["any", "all"] + ["max", "min", "mean"] * bool(count)
    functions += ["prod"] * (count < 70)  # a longer one may overflow in one order only
    if count and w.chance(0.08):
        w.let(f"np.argmax({name}, {axes[0]})")
    else:
        w.let(f"np.{w.rng.choice(functions)}({name}, {axes}, keepdims={w.chance(0.3)})")


@step(2)
def accumulate(w):
    name, x = w.pick(np.ndim)
    axis = w.rng.randrange(x.ndim)
    functions = ["cumsum", "cumsum", "maximum.accumulate"] + ["cumprod"] * (x.shape[axis] < 70)
    w.let(f"np.{w.rng.choice(functions)}({name}, {axis})")


@step(1)
def sort(w):
    name, x = w.pick_float(1)
    w.let(f"np.sort({name} + 0.0, {w.rng.randrange(x.ndim)})")  # NumPy puts zeros in either order


@step(7)
def contract(w):
    name, x = w.pick_float(1)
    left = "abcdefgh"[: x.ndim]
    shared = w.rng.sample(left, w.rng.randint(0 if x.ndim < 3 else 1, min(x.ndim, 3)))
    new = ["y", "z"][: w.rng.choice([0, 1, 1, 1, 2]) if x.ndim < 4 else 0]
    extents = dict(zip(left, x.shape, strict=True)) | {k: w.rng.choice(w.extents) for k in new}
    summed = shared[: w.rng.choice([0, 1, 1, 1, 1, 2])]
    right, out = shared + new, [k for k in extents if k not in summed]
    w.require(len(out) <= 4 and math.prod(extents[k] for k in out) <= LARGEST)
    w.require(math.prod(extents.values()) <= 20 * LARGEST)
    w.rng.shuffle(right)
    if w.chance(0.4):
        w.rng.shuffle(out)
    other = w.operand([extents[k] for k in right])
    product = f"np.einsum('{left},{''.join(right)}->{''.join(out)}', {name}, {other})"
    has_sum = math.prod(extents[k] for k in summed) > 1
    w.let(product if has_sum else f"{product} + 0.0")  # einsum alone turns a lone -0.0 into 0.0


@step(2)
def diagonal(w):
    name, x = w.pick_float(1)
    n, k = x.shape[-1], w.rng.randint(-2, 2)
    w.require(n * x.size <= LARGEST and n * n <= LARGEST)
    eye = f"(arange({n})[:, None] + {k} == arange({n}))"
    choices = [f"{name} @ {eye}", f"np.where({eye}, {name}[..., None], 0).sum(-2)"]
    if x.ndim > 1:
        choices += [
            f"np.diagonal({name}, {k}).copy()",
            f"np.trace({name})",
            f"np.tril({name}, {k})",
        ]
    w.let(w.rng.choice(choices))


@step(1.5)
def linear_algebra(w):
    name, x = w.pick_float(2)
    n = x.shape[-2]
    w.require(0 < n < 34 and x.size and n * x.size <= LARGEST)
    finite = f"np.where(np.isfinite({name}), {name}, 0)"
    bounded = w.let(f"{finite} / (1 + abs({finite}))" if w.is_complex else f"np.tanh({finite})")
    # The singular values lie between 1 and 2, and rolling the rows calls for pivots.
    gram = f"{bounded} @ {bounded}.mT.conj() / {n * x.shape[-1]} + np.eye({n}, dtype={name}.dtype)"
    matrix = w.let(f"np.roll({gram}, {w.rng.randint(0, 1)}, -2)")
    w.read.update([bounded, matrix])
    w.let(_filled(w, LINEAR_ALGEBRA, matrix, bounded))


@step(2)
def own_rule(w):
    name, _ = w.pick_float()
    w.let(f"{w.rng.choice(list(OWN_RULES))}({name})")


def of_complex_numbers(w):
    name, x = w.pick_float(1)
    w.require(x.size)
    if name in w.writable and x.dtype.kind == "c" and w.chance(0.3):
        part, key = w.rng.choice(["real", "imag"]), _basic_key(w, x)
        w.run(f"{name}.{part}[{key}] {w.rng.choice(['=', '+='])} abs({name}[{key}])")
        w.read.discard(name)
    else:
        w.let(f"({_filled(w, COMPLEX, name)}).copy()", writable=True)


COMPLEX_STEPS = {of_complex_numbers: 14}


# Control flow


def _tuple(items):
    return f"({', '.join(items)},)"


def _carries(w):
    w.require(w.depth < 2)
    picked = [w.pick(lambda x: x.dtype.kind in "fc" and x.size < 20_000) for _ in range(3)]
    return [name for name, _ in picked[: w.rng.randint(1, 3)]]


def _body(w, initial, packed="carry", *, may_write=True):
    """Unpack the carry, write some steps, and give source for the next carry."""
    names = [w.fresh_name("v") for _ in initial]
    w.lines.append(f"{_tuple(names)} = {packed}")
    for name, first in zip(names, initial, strict=True):
        w.names[name] = w.names[first].copy()
        w.show(name, writable=may_write)
    w.write_steps(w.rng.randint(1, 4))
    results = []
    for name in names:
        x = w.names[name]
        result = w.pick(lambda y, x=x: y.shape == x.shape)[0] if w.chance(0.6) else name
        if w.chance(0.3):
            other, y = w.pick_float()
            result = f"({result} + np.tanh({other}).sum() / {max(y.size, 1)})"
        results.append(f"{result}.astype(np.{x.dtype})")
    return _tuple(results)


def _unpack(w, count, call, pattern="{}"):
    names = [w.fresh_name("v") for _ in range(count)]
    w.run(f"{pattern.format(_tuple(names))} = {call}")
    for name in names:
        w.show(name, writable=True)


@step(2.5)
def scan(w):
    initial, (xs, rows) = _carries(w), w.pick(lambda x: x.ndim and 0 < len(x) < 20)
    body, row, ys = (w.fresh_name(letter) for letter in ("body", "v", "v"))
    with w.inner_function(f"def {body}(carry, {row}):"):
        w.names[row] = rows[0]
        w.show(row)
        carry = _body(w, initial)
        w.lines.append(f"return {carry}, {w.pick(lambda x: x.size < 20_000)[0]}")
    call = f"fg.scan({body}, {_tuple(initial)}, {xs}, reverse={w.chance(0.3)})"
    _unpack(w, len(initial), call, "{}, " + ys)
    w.show(ys, writable=True)


@step(2.5)
def counted_loop(w):
    initial, body, i = _carries(w), w.fresh_name("body"), w.fresh_name("i")
    stop = f"{w.index((), 4)} % 4 + 1" if w.chance(0.5) else w.rng.randint(0, 5)
    w.names[i] = 0
    if w.chance(0.6):
        with w.inner_function(f"def {body}({i}, carry):", i):
            carry = _body(w, initial)
            w.lines.append(f"return {carry}")
        _unpack(w, len(initial), f"fg.fori_loop(0, {stop}, {body}, {_tuple(initial)})")
        return
    with w.inner_function(f"def {body}(carry):", i):
        w.lines.append(f"{i} = carry[-1]")
        carry = _body(w, initial, "carry[:-1]")
        w.lines.append(f"return *{carry}, {i} + 1")
    call = f"fg.while_loop(lambda carry: carry[-1] < {stop}, {body}, (*{_tuple(initial)}, 0))"
    _unpack(w, len(initial), f"{call}[:-1]")


def _branch(w, operands, **options):
    name = w.fresh_name("branch")
    with w.inner_function(f"def {name}(carry):"):
        results = _body(w, operands, **options)
        w.lines.append(f"return {results}")
    return name


@step(2)
def choose(w):
    operands, choice, count = _carries(w), f"{w.index((), 6)} % 3", w.rng.randint(2, 3)
    branches = ", ".join(_branch(w, operands) for _ in range(count))
    head = f"cond({choice} > 0, {branches}" if count == 2 else f"switch({choice}, [{branches}]"
    _unpack(w, len(operands), f"fg.{head}, {_tuple(operands)})")


@step(0.5)
def checkpoint(w):
    operands = _carries(w)
    function = _branch(w, operands, may_write=False)
    _unpack(w, len(operands), f"fg.checkpoint({function})({_tuple(operands)})")
