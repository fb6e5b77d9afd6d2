"""Nodes, gradients and paths, against closed forms and finite differences."""

import dataclasses
import inspect
import pickle

import numpy as np
import pytest

import funcgrad as fg

X = np.array([0.7, 1.9, 1.2])
A = np.array([[2.0, 0.3, 0.1], [0.2, 3.0, 0.4], [0.5, 0.1, 4.5]])


def expressions(graph):
    return [node.expression for node in graph.nodes if node.operation != "input"]


def test_the_textbook_example():
    graph = fg.explain(lambda a, b, c: (a + b) * (b + c))(1, 2, 3)
    assert [node.name for node in graph.inputs] == ["a", "b", "c"]
    assert [node.value for node in graph.nodes] == [1, 2, 3, 3, 5, 15]
    assert [node.gradient for node in graph.nodes] == [5, 8, 3, 5, 3, 1]
    assert [edge.derivative for edge in graph.edges] == [1, 1, 1, 1, 5, 3]
    assert [path.product for path in graph.paths("b")] == [5, 3]
    assert [node.name for node in graph.paths("b")[0].nodes] == ["b", "t1", "result"]


def test_nodes_have_the_users_variables_and_lines():
    def helper(y):
        return np.sin(y)

    def f(a, b):
        c = a * b
        c = c + a
        d = helper(c + b) + 1
        return d

    graph = fg.explain(f)(2.0, 3.0)
    assert [node.name for node in graph.nodes] == ["a", "b", "c", "c#2", "t1", "t2", "result"]
    assert graph["c"].source == (__file__, inspect.getsourcelines(f)[1] + 1)
    assert graph["c"].code == "c = a * b"


def test_inputs_are_named_by_parameter_and_path():
    @dataclasses.dataclass
    class Spring:
        k: float
        label: str

    def f(p, spring, *rest, scale, t1):
        return (p["w"][1] * spring.k + rest[0] + t1) * scale

    graph = fg.explain(fg.jit(f))({"w": [1.0, 2.0]}, Spring(3.0, "s"), 4.0, scale=5.0, t1=6.0)
    gradients = {node.name: node.gradient for node in graph.inputs}
    assert list(gradients) == ["p['w'][0]", "p['w'][1]", "spring.k", "rest[0]", "scale", "t1"]
    assert list(gradients.values()) == [0, 15, 10, 5, 16, 5]
    assert len({node.name for node in graph.nodes}) == len(graph.nodes)
    assert graph.paths("p['w'][0]") == []
    with pytest.raises(KeyError, match=r"Try one of p\["):
        graph.paths("p")


def test_an_int_that_counts_stays_an_int():
    graph = fg.explain(lambda x, n: sum(x**k for k in range(n)))(2, 4)
    assert [(node.name, node.gradient) for node in graph.inputs] == [("x", 17)]


def test_argnums_and_aux():
    graph = fg.explain(lambda a, b: (a * b, np.exp(b)), argnums=1, has_aux=True)(2.0, 3.0)
    assert [node.name for node in graph.nodes] == ["b", "result"]
    assert expressions(graph) == ["2 * b"]


def test_plumbing_is_hidden():
    def f(x, m, s):
        picked = x[np.argmax(x)] * x[0]
        return np.sum(np.linalg.solve(m, x) * s + m[1:, 2][:, None]) + picked

    graph = fg.explain(f)(X, A, np.float32(2))
    assert sorted(node.operation for node in graph.nodes[3:]) == sorted(
        "index index multiply solve multiply index add sum add".split()
    )
    assert {"x[1]", "x[0]", "solve(m, x)"} <= set(expressions(graph))
    assert graph["s"].gradient.dtype == np.float32


@fg.custom_jvp
def soft(x):
    return fg.pure_callback(np.tanh, x, x)


soft.defjvp(lambda xs, ts: (soft(*xs), ts[0] / np.cosh(xs[0]) ** 2))


def assigned(x, m):
    y = np.zeros(4)
    y[1:] = x * x
    y[2] += m[0, 1] * y[1]
    return y[[1, 2, 2]] @ x


def scanned(x, m):
    def step(carry, row):
        return (np.tanh(carry[0] * row + x), carry[1] + row @ x), carry[0].sum()

    (state, total), sums = fg.scan(step, (x, 0.0), m, reverse=True)
    return state[0] * total + sums @ x


def nested(x, m):
    def outer(i, y):
        return y + fg.while_loop(lambda z: z < 6, lambda z: z * x[1] + m[i, i], y * 0.1)

    return fg.fori_loop(0, 3, outer, x[0])


CASES = {
    "broadcasts": lambda x, m: np.mean(np.logaddexp(0, -x * (m @ x + x[0]))[:, None] * m.T),
    "repeated operand": lambda x, m: np.sum(x * x * m.reshape(9)[:3]),
    "where": lambda x, m: np.where(x > 1, np.log(x - 1), x * m[0]).max() + np.std(m),
    "assignment": assigned,
    "solve": lambda x, m: np.linalg.solve(m, x) @ x + np.linalg.slogdet(m)[1],
    "factors": lambda x, m: np.linalg.cholesky(m)[1] @ x + np.linalg.inv(m).sum(),
    "eigh": lambda x, m: (lambda w, v: w @ (x @ v) ** 2)(*np.linalg.eigh(m)),
    "jit": lambda x, m: fg.jit(lambda y: np.sin(y) * y)(m @ x) @ fg.checkpoint(np.exp)(x),
    "cond": lambda x, m: fg.cond(x[0] > 1, np.sum, np.prod, m @ x) * x[1],
    "vmap": lambda x, m: fg.vmap(lambda row: np.cumsum(row * x)[1])(m) @ x,
    "custom rule": lambda x, m: soft(x * m[0]) @ x,
    "scan": scanned,
    "nested loops": nested,
    "no steps": lambda x, m: fg.fori_loop(0, 0, lambda i, y: y * m[0], x) @ x,
    "gradient": lambda x, m: fg.grad(nested)(x, m) @ x,
}


@pytest.mark.parametrize("name", CASES)
def test_gradients_and_paths_match_finite_differences(name):
    f = CASES[name]
    graph = fg.explain(f)(X, A)
    with np.errstate(invalid="ignore"), fg.disable_jit():
        np.testing.assert_allclose(graph["result"].value, f(X, A), rtol=1e-13)
        for k, node in enumerate(graph.inputs):
            direction = np.random.default_rng(k).normal(size=node.value.shape)
            ahead, behind = (
                f(*(z + step * direction if j == k else z for j, z in enumerate((X, A))))
                for step in (1e-6, -1e-6)
            )
            slope = np.sum(node.gradient * direction)
            np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-6, atol=1e-8)
    for node in graph.nodes:
        if node.gradient is not None and not isinstance(node.gradient, tuple):
            summed = sum(path.product for path in graph.paths(node))
            np.testing.assert_allclose(summed, node.gradient, rtol=1e-11, atol=1e-12)
    assert graph.first_nonfinite() is None


def test_a_rule_gives_the_derivative_even_if_it_is_not_the_true_one():
    @fg.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, slope: (np.clip(slope, -1, 1),))
    graph = fg.explain(lambda x: 5 * clipped(x))(2.0)
    assert [node.operation for node in graph.nodes] == ["input", "clipped", "multiply"]
    assert graph["x"].gradient == graph.paths("x")[0].product == 1


def test_no_derivative_flows_through_stop_gradient_or_a_callback():
    graph = fg.explain(lambda x: x * fg.pure_callback(np.exp2, x, fg.stop_gradient(x)))(3.0)
    assert [node.gradient for node in graph.nodes] == [8, None, None, 1]
    assert [path.product for path in graph.paths("x")] == [8]
    with pytest.raises(fg.TracingError, match="has no derivative"):
        fg.explain(lambda x: fg.pure_callback(np.exp2, x, x))(3.0)


def test_a_loop_is_one_node_with_a_body_for_each_step():
    def f(w, xs):
        return fg.scan(lambda y, x: (y * w + x, None), 1.0, xs, reverse=True)[0]

    graph = fg.explain(f)(2.0, X)
    (loop,) = graph.loops
    assert (len(graph.nodes), loop.steps) == (3, 3)
    bodies = [loop.body(step) for step in range(3)]
    assert [node.name for node in bodies[0].inputs] == ["w", "carry", "xs[2]"]
    assert [body["carry"].gradient for body in bodies] == [8, 4, 2]
    assert sum(body["w"].gradient for body in bodies) == pytest.approx(12 + 4 * X[2] + X[1])
    assert loop.body(-1)["next_carry"].value == loop.value
    with pytest.raises(IndexError, match="no step 3 in a loop of 3"):
        loop.body(3)
    with pytest.raises(TypeError, match="is no loop"):
        graph["w"].body()


def test_cotangents():
    def f(x):
        y = A @ x
        return {"y": y, "again": y, "x": x, "count": 3}

    weights = {"y": X, "again": 2 * X, "x": X, "count": 0}
    for graph in (fg.explain(f, cotangent=weights)(X), fg.explain(f)(X, cotangent=weights)):
        np.testing.assert_allclose(graph["x"].gradient, 3 * X @ A + X)
        np.testing.assert_allclose(sum(path.product for path in graph.paths("x")), 3 * X @ A + X)
    assert fg.explain(lambda cotangent: 2 * cotangent)(cotangent=1.0)["cotangent"].gradient == 2
    with pytest.raises(fg.TracingError, match="cotangent="):
        fg.explain(f)(X)
    with pytest.raises(fg.TracingError, match=r"shape \(3,\)"):
        fg.explain(np.sin, cotangent=1.0)(X)


def test_the_graph_shares_no_memory_with_the_caller():
    x = X.copy()
    graph = fg.explain(lambda x: x @ x)(x)
    x[:] = 0
    graph["x"].value[:] = 0
    np.testing.assert_array_equal(graph["x"].value, X)
    np.testing.assert_array_equal(graph.paths("x")[0].product, X)


def test_errors():
    with pytest.raises(IndexError):
        fg.explain(lambda x: x[np.argmax(x) + 5])(X)
    with pytest.raises(fg.TracingError, match="outermost"):
        fg.jit(fg.explain(np.sin))(1.0)


def test_the_folder_does_not_shadow_the_function():
    from funcgrad.explain.graph import Graph

    assert isinstance(pickle.loads(pickle.dumps(fg.explain(np.sin)))(1.0), Graph)
