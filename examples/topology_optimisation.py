"""Find the stiffest bridge that a given amount of material can make.

Each element of a mesh has a density, which scales its stiffness. The finite element model is plain
SciPy: it assembles a sparse matrix and calls `spsolve`. funcgrad gives the gradient for all the
densities, from the same factorisation. The plot goes to topology_optimisation.png.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy import optimize, sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree
from tqdm import trange

import funcgrad as fg

WIDTH, HEIGHT, STEPS = 96, 32, 60  # the mesh covers the right half: the left is its mirror image
VOLUME, RADIUS, POISSON, MOST_CHANGE = 0.4, 2.0, 0.3, 0.2


def square_stiffness():
    """The 8 x 8 matrix of a bilinear square in plane stress, by Gauss's rule."""
    elasticity = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
    u, v = np.array([[-1, 1, -1, 1], [-1, -1, 1, 1]])  # the corners
    total = np.zeros((8, 8))
    for x, y in zip(u / 3**0.5, v / 3**0.5, strict=True):
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = u * (1 + v * y) / 4
        strain[1, 1::2] = strain[2, ::2] = v * (1 + u * x) / 4
        total += strain.T @ elasticity @ strain
    return total / (1 - POISSON**2)


nodes = np.arange((HEIGHT + 1) * (WIDTH + 1)).reshape(HEIGHT + 1, WIDTH + 1)  # from the bottom left
corners = nodes[:-1, :-1].reshape(-1, 1) + nodes[:2, :2].ravel()
unknowns = (2 * corners[..., None] + [0, 1]).reshape(-1, 8)  # two displacements at each node
rows, columns = np.repeat(unknowns, 8, axis=1).ravel(), np.tile(unknowns, 8).ravel()
square = square_stiffness()

load = np.zeros(2 * nodes.size)
load[2 * nodes[-1, 0] + 1] = -1  # down, on top of the middle of the span
free = np.setdiff1d(np.arange(load.size), [*2 * nodes[:, 0], 2 * nodes[0, -1] + 1])

# A weighted mean over each element's neighbours keeps checkerboards out of the design.
centres = KDTree(np.indices((HEIGHT, WIDTH)).reshape(2, -1).T)
near = centres.sparse_distance_matrix(centres, RADIUS, output_type="ndarray")
weights = sparse.csr_array((RADIUS - near["v"], (near["i"], near["j"])))
blur = sparse.diags_array(1 / weights.sum(axis=1)) @ weights


def compliance(design):
    """The work that the load does. The cube makes a grey element poor value for its weight."""
    modulus = 1e-9 + (blur @ design) ** 3
    stiffness = sparse.coo_array((np.outer(modulus, square).ravel(), (rows, columns))).tocsc()
    return load[free] @ spsolve(stiffness[free][:, free], load[free], "MMD_AT_PLUS_A")


def improved(design, gradient):
    """Move material to where it gains more than its price, which is set to keep the volume."""
    gain = np.maximum(-gradient, 0) / blur.sum(axis=0)
    bounds = np.maximum(design - MOST_CHANGE, 0), np.minimum(design + MOST_CHANGE, 1)

    def at(log_price):
        return np.clip(design * np.sqrt(gain / np.exp(log_price)), *bounds)

    return at(optimize.brentq(lambda log_price: np.mean(blur @ at(log_price)) - VOLUME, -30, 30))


objective = fg.jit(fg.value_and_grad(compliance))
design, history = np.full(WIDTH * HEIGHT, VOLUME), []
for _ in (progress := trange(STEPS, desc="optimising")):
    value, gradient = objective(design)
    design = improved(design, gradient)
    history.append(value)
    progress.set_postfix(compliance=f"{value:.1f}")

gain = history[0] / compliance(design)
print(f"{design.size} densities and {free.size} displacements, in {STEPS} factorisations")
print(f"the design is {gain:.1f} times as stiff as the same material spread evenly")
assert gain > 5

figure = Figure(figsize=(10, 2), layout="constrained")
picture, curve = figure.subplots(1, 2, width_ratios=[4, 1])
half = (blur @ design).reshape(HEIGHT, WIDTH)
picture.imshow(np.hstack([half[:, ::-1], half]), cmap="gray_r", origin="lower")
picture.set(title="Held at both ends, and loaded in the middle", xticks=[], yticks=[])
curve.plot(history)
curve.set(xlabel="step", ylabel="compliance", ylim=0)
figure.savefig("topology_optimisation.png", dpi=110)
print("wrote topology_optimisation.png")
