"""What is computed for a row, and what NumPy and finite differences say that it should be."""

import functools

import numpy as np

import funcgrad as fg
from funcgrad.tree import leaves

_LANES = 3
_STEP = 2.0**-16  # differences then err by about 1e-10, from rounding
_DIFFERENCE_ERROR = 1e-7
_ROUNDING_ERROR = 128  # in epsilons of the largest element, for a well-conditioned row


def _is_float(x):
    return x.dtype.kind in "fc"


def _in_width(x, dtype):
    """Both widths get the same numbers."""
    x = np.asarray(x)
    single = np.complex64 if x.dtype.kind == "c" else np.float32
    return (x.astype(single).astype(dtype) if _is_float(x) else x)[()]


def _drawn(draw, rng, dtype):
    """In a complex dtype, a float gets an imaginary part that is too small to ill-condition it."""
    x = np.asarray(draw(rng))
    if x.dtype.kind == "f" and np.dtype(dtype).kind == "c":
        x = x + 1j * rng.uniform(0.02, 0.1, x.shape) * rng.choice([-1, 1], x.shape)
    return _in_width(x, np.result_type(dtype, np.complex64) if x.dtype.kind == "c" else dtype)


def _replaced(args, changes):
    return [changes.get(k, x) for k, x in enumerate(args)]


def _inner(xs, ys):
    return sum(np.sum(x * y).real for x, y in zip(xs, ys, strict=True))


def _difference(function, args, directions):
    """Of fourth order, so that a steep row's curvature stays far below the tolerance."""
    points = (
        function(*_replaced(args, {k: args[k] + n * _STEP * v for k, v in directions.items()}))
        for n in (1, -1, 2, -2)
    )
    return [(8 * (a - b) - (c - d)) / (12 * _STEP) for a, b, c, d in zip(*points, strict=True)]


def interpreted(program, *args):
    with fg.disable_jit():
        return program(*args)


@functools.cache
def shared_run(row, dtype):
    """A row is traced and differenced once, for all the tests and widths that need that."""
    return Run(row, dtype)


class Run:
    """A row in one float or complex dtype, with some of its arguments varying and the rest held."""

    def __init__(self, row, dtype, varying=None):
        self.row, self.dtype = row, np.dtype(dtype)
        self.varying = range(len(row.draws)) if varying is None else varying
        rng = np.random.default_rng(0)
        self.args = [_drawn(draw, rng, dtype) for draw in row.draws]
        self.lanes = [
            _replaced(self.args, {k: _drawn(row.draws[k], rng, dtype) for k in self.varying})
            for _ in range(_LANES)
        ]
        self.floats = [k for k in self.varying if _is_float(self.args[k]) and row.order]

        def noise(x):
            parts = rng.uniform(-1, 1, (2, *x.shape)) if x.dtype.kind == "c" else None
            drawn = rng.uniform(-1, 1, x.shape) if parts is None else parts[0] + 1j * parts[1]
            return _in_width(drawn, x.dtype)

        directions = [noise(self.args[k]) for k in self.floats]
        weights = [noise(y) for y in self._plain_floats(*self.args)]
        stacked = {k: np.stack([lane[k] for lane in self.lanes]) for k in self.varying}
        self.inputs = self.args, directions, weights, _replaced(self.args, stacked)

    def _plain(self, *args):
        return [np.asarray(y) for y in leaves(self.row.plain(*(x.copy() for x in args)))]

    def _plain_floats(self, *args):
        return list(filter(_is_float, self._plain(*args)))

    @functools.cached_property
    def program(self):
        """From `inputs` to the results of every transform, by name."""
        if not self.row.static:
            return functools.partial(self._transform, self.row.function)
        function = fg.trace(self.row.function)(*self.args)
        return fg.trace(functools.partial(self._transform, function))(*self.inputs)

    def _transform(self, function, args, directions, weights, stacked):
        if self.row.static:
            axes = tuple(0 if k in self.varying else None for k in range(len(args)))
            found = {"value": leaves(function(*args))}
            found["vmap"] = leaves(fg.vmap(function, axes)(*stacked))
        else:
            found = {"value": leaves(fg.vjp(function, *args)[0])}
        if not (self.floats and weights):
            return found

        def of_floats(xs):
            results = function(*_replaced(args, dict(zip(self.floats, xs, strict=True))))
            return list(filter(_is_float, leaves(results)))

        def gradient(xs):  # the second term gives each transpose a cotangent to add into
            return fg.grad(lambda xs: _inner(of_floats(xs), weights) + _inner(xs, directions))(xs)

        xs = [args[k] for k in self.floats]
        found["vjp"] = gradient(xs)
        if self.row.forward:
            found["jvp"] = fg.jvp(of_floats, (xs,), (directions,))[1]
        if self.row.order > 1 and self.row.forward:
            found["second order"] = fg.jvp(gradient, (xs,), (directions,))[1]
        elif self.row.order > 1:
            found["second order"] = fg.grad(lambda xs: _inner(gradient(xs), directions))(xs)
        return found

    @functools.cached_property
    def _slopes(self):
        """The derivatives by differences, which only double precision is enough for."""
        if self.dtype != (double := np.promote_types(self.dtype, np.float64)):
            return shared_run(self.row, double.name)._slopes
        args, directions, weights, stacked = self.inputs
        along = dict(zip(self.floats, directions, strict=True))

        def weighted(*args):
            return [_inner(self._plain_floats(*args), weights)]

        def gradient(*args):
            return interpreted(self.program, list(args), directions, weights, stacked)["vjp"]

        def slopes(k, step):
            units = np.eye(args[k].size).reshape(args[k].size, *args[k].shape)
            found = [_difference(weighted, args, {k: step * unit}) for unit in units]
            return np.reshape(found, args[k].shape)

        def partials(k):
            return slopes(k, 1) + along[k] - (1j * slopes(k, 1j) if np.iscomplexobj(args[k]) else 0)

        return {
            "jvp": _difference(self._plain_floats, args, along),
            "vjp": [partials(k) for k in self.floats],
            "second order": _difference(gradient, args, along),
        }

    def check(self, found):
        _, directions, weights, _ = self.inputs
        expected = {"value": self._plain(*self.args)}
        if self.row.static:
            lanes = zip(*(self._plain(*lane) for lane in self.lanes), strict=True)
            expected["vmap"] = [np.stack(x) for x in lanes]
        for name, results in found.items():
            if name in expected:
                wanted, error = expected[name], 0
                like = wanted
            else:
                wanted, error = self._slopes[name], _DIFFERENCE_ERROR
                like = weights if name == "jvp" else directions
            for x, y, pattern in zip(map(np.asarray, results), wanted, like, strict=True):
                message = f"{name} of {self.row.name}, varying arguments {list(self.varying)}"
                assert (x.shape, x.dtype) == (pattern.shape, pattern.dtype), message
                np.testing.assert_allclose(x, y, 0, self._tolerance(x, y, error), err_msg=message)

    def _tolerance(self, x, y, error):
        if not _is_float(x):
            return 0
        epsilon = max(np.finfo(x.dtype).eps, np.finfo(self.dtype).eps)
        largest = np.max(np.abs(y), initial=1, where=np.isfinite(y))
        return (error + _ROUNDING_ERROR * epsilon) * largest
