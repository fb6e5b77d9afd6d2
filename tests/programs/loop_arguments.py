"""Arguments for the loop programs, by a length `n`. The gradient is with respect to the first."""

import loop_kernels as kernels
import loop_models as models
import numpy as np
import scipy.sparse


def _readings(rng, n):
    readings = rng.normal(size=(n, 2))
    readings[2::5, 1] = np.nan
    return readings


def _stiffness(rng, n):
    links = scipy.sparse.random_array((n, n), density=2 / n, random_state=rng)
    matrix = (links + links.T + 8 * scipy.sparse.eye_array(n)).tocsr()
    return matrix.data, matrix.indptr, matrix.indices


ARGUMENTS = {
    kernels.pivoted_solve: lambda r, n: (r.normal(size=(n, n)), r.normal(size=n)),
    kernels.gram_schmidt: lambda r, n: (r.normal(size=(n + 3, n)),),
    kernels.householder: lambda r, n: (r.normal(size=(n + 3, n)),),
    kernels.matrix_product: lambda r, n: (r.normal(size=(n, n)) / n, r.normal(size=(n, n + 1))),
    kernels.rank_update: lambda r, n: (r.normal(size=(n, n - 1)), r.normal(size=(n, n))),
    kernels.levinson_durbin: lambda r, n: (0.5 / np.arange(1, n + 1),),
    kernels.shortest_paths: lambda r, n: (r.uniform(0.1, 3, (n, n)),),
    kernels.implicit_diffusion: lambda r, n: (r.uniform(0.5, 1, n), n),
    kernels.heat_plate: lambda r, n: (r.normal(size=(n, n + 1)), n),
    kernels.gauss_seidel: lambda r, n: (r.normal(size=(n, n + 1)), 0.03),
    kernels.upwind_burgers: lambda r, n: (r.uniform(-1, 1, n), n),
    kernels.maxwell: lambda r, n: (r.uniform(1, 2, (n, n + 1)), n),
    kernels.lattice_boltzmann: lambda r, n: (r.uniform(0.5, 1, (n, n)), r.random((n, n)) < 0.1, n),
    kernels.convolution_layer: lambda r, n: (r.normal(size=(4, 3, 3)), r.normal(size=(n, n + 2))),
    kernels.bilateral_filter: lambda r, n: (r.normal(size=(n, n + 1)), 2),
    models.hidden_markov: lambda r, n: (r.random((6, 6)), r.random((6, 4)), r.integers(0, 4, n)),
    models.threshold_garch: lambda r, n: (np.array([0.1, 0.05, 0.1, 0.8]), r.normal(size=n)),
    models.kalman_with_gaps: lambda r, n: (np.array([0.1, 0.2, 0.3, 0.5]), _readings(r, n)),
    models.star_cluster: lambda r, n: (r.normal(size=(n, 3)), r.uniform(0.5, 1, n), 5),
    models.spiking_network: lambda r, n: (r.normal(size=(n, n)) / n, r.uniform(0, 4, (n, n))),
    models.tomography: lambda r, n: (r.random((n, n)), r.uniform(0, 6, 2 * n)),
    models.aftershocks: lambda r, n: (np.array([0.3, 0.4, 0.5]), np.cumsum(r.uniform(0, 9, n))),
    models.clustering: lambda r, n: (r.normal(size=(8, 3)), r.normal(size=(2 * n, 3))),
    models.proportional_hazards: lambda r, n: (
        r.normal(size=5) / 3,
        r.normal(size=(n, 5)),
        r.random(n),
        r.random(n) < 0.7,
    ),
    models.local_alignment: lambda r, n: (
        r.normal(size=(4, 4)) / 3 + 2 * np.eye(4) - 0.5,
        *r.integers(0, 4, (2, n)),
    ),
    models.savings_problem: lambda r, n: (np.array([0.95, 0.03, 0.4]), np.geomspace(0.5, 4, n), 4),
    models.filter_response: lambda r, n: (r.uniform(-0.4, 0.4, (3, 5)), r.normal(size=n)),
    models.conjugate_gradients: lambda r, n: (*_stiffness(r, n), r.normal(size=n)),
    models.running_median: lambda r, n: (r.normal(size=n + 7), 7),
}
