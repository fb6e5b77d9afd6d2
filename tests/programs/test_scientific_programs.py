"""Programs that were written for plain NumPy run unchanged under every transform."""

import engineering_programs as engineering
import numpy as np
import pytest
import science_programs as science
import statistics_programs as statistics
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.testing import check_grads

CHAIN = np.array([[0, 0.1, 0], [1.1, 0, 0.2], [1.6, 1.1, 0], [2.4, 1.3, 0.9]])
PROGRAMS = {
    engineering.truss_compliance: (np.linspace(1, 2, 5), engineering.NODES),
    engineering.poisson_triangles: (np.array([1.0, 2.0, 0.5, 1.5]),),
    engineering.robot_reach: (np.array([0.3, -0.6, 1.1]), 0.35),
    engineering.four_bar_angle: (np.array([1.0, 3.2, 2.6, 3.7]), 0.8),
    engineering.implicit_heat: (0.7, np.array([0.1, 0.9, 0.6, 0.2])),
    engineering.pipe_pressure_drop: (0.2, 0.3),
    engineering.tracking_cost: (np.array([2.0, 0.5, 0.3]),),
    science.seir_peak: (science.Rates(0.9, 0.4, 0.2),),
    science.reactor_yield: ([2.0, 2.2], 350.0),
    science.cluster_energy: (CHAIN[[0, 1, 3]].ravel(),),
    science.bond_geometry: (CHAIN,),
    science.focal_length: (np.array([5.0, -7.0]), 1.5),
    science.reflectance: (np.array([0.1, 0.5, 1.2]), 1.5, 1.0),
    science.spline_value: (np.array([0.0, 1.0, 0.3, -0.4, 0.8]), 1.7),
    science.kepler_position: (1.1, 0.3),
    statistics.black_scholes: (1.0, 1.1, 0.03, 0.25, 0.75),
    statistics.american_put: (1.0, 0.3),
    statistics.asian_call: (1.0, 0.3),
    statistics.censored_likelihood: (np.array([1.4, 3.0]),),
    statistics.count_mixture: (
        {"logits": np.array([0.2, -0.3]), "lines": np.array([[0.1, 0.4], [-0.5, 0.2]])},
    ),
}


def stacked(trees):
    return fg.tree.map(lambda *leaves: np.stack(leaves), *trees)


def assert_same(found, expected):
    fg.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-9, atol=1e-11), found, expected)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_program_runs_as_written(program):
    args = PROGRAMS[program]
    report = check_grads(program, args)
    assert report.verdict == "right"
    assert {"order 1, mode fwd, compiled", "order 1, mode rev, compiled"} <= set(report.checked)

    lanes = [fg.tree.map(lambda x, k=k: x * k, args) for k in (1.0, 0.6, 1.15)]
    batch = stacked(lanes)
    expected = stacked([program(*lane) for lane in lanes])
    assert_same(stacked([fg.jit(program)(*lane) for lane in lanes]), expected)
    assert_same(fg.vmap(program)(*batch), expected)

    def total(*args):
        return sum(np.sum(np.arctan(leaf)) for leaf in fg.tree.leaves(program(*args)))

    gradient = fg.grad(total, tuple(range(len(args))))
    assert_same(fg.jit(fg.vmap(gradient))(*batch), stacked([gradient(*lane) for lane in lanes]))


def test_input_validation_raises_when_compiled():
    price = fg.jit(fg.vmap(lambda spot: statistics.black_scholes(spot, 1.1, 0.03, 0.25, 0.75)))
    with pytest.raises(ValueError, match="must be positive"):
        price(np.array([1.0, -1.0]))
    with pytest.raises(ValueError, match=r"implausible diameter: 7\.25 m"):
        fg.jit(fg.grad(engineering.pipe_pressure_drop))(0.2, 7.25)
    with pytest.raises(AssertionError, match="Grashof"):
        fg.jit(engineering.four_bar_angle)(np.array([1.0, 1.2, 1.3, 3.0]), 0.8)
