"""Recover the phase across a telescope's pupil from the diffraction pattern of a star.

A camera records intensity alone, so the phase is found by fitting all its pixels through an FFT.
A phase and its mirror image give one pattern, so a second picture is taken out of focus. The
pictures are simulated, with photon noise, so the true phase is known. The plot goes to
phase_retrieval.png.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import funcgrad as fg

PUPIL, CAMERA, PHOTONS = 64, 128, 1e7  # pixels across each, and the light in one picture

y, x = np.meshgrid(*[np.linspace(-1, 1, PUPIL)] * 2, indexing="ij")
radius, angle = np.hypot(x, y), np.arctan2(y, x)
inside = (radius < 1) & (radius > 0.25)
defocus = np.stack([0 * radius, 6 * radius**2])


def amplitudes(phase):
    """The square root of the photons in each pixel of both pictures."""
    field = inside * np.exp(1j * (phase + defocus))
    image = np.fft.fftshift(np.fft.fft2(field, (CAMERA, CAMERA), norm="ortho"), axes=(1, 2))
    return np.abs(image) * np.sqrt(PHOTONS / inside.sum())


def misfit(phase, counts):
    """Square roots give photon noise the same variance in every pixel."""
    return np.mean((amplitudes(phase.reshape(PUPIL, PUPIL)) - np.sqrt(counts)) ** 2)


def without_piston(phase):
    """A constant phase cannot be seen, and nor can whole turns."""
    field = np.exp(1j * phase)
    return np.where(inside, np.angle(field / field[inside].mean()), np.nan)


coma, trefoil = (3 * radius**3 - 2 * radius) * np.cos(angle), radius**3 * np.sin(3 * angle)
dent = np.exp(-((x - 0.4) ** 2 + (y + 0.35) ** 2) / 0.02)
truth = 0.9 * coma + 0.8 * trefoil - 1.2 * dent
counts = np.random.default_rng(0).poisson(amplitudes(truth) ** 2)

objective = fg.jit(fg.value_and_grad(misfit))
fit = minimize(objective, np.zeros(PUPIL**2), (counts,), "L-BFGS-B", jac=True)
recovered = fit.x.reshape(PUPIL, PUPIL)

error = np.nanstd(without_piston(recovered - truth))
print(f"{inside.sum()} phases from {counts.size} pixels in {fit.nfev} evaluations")
print(f"the error is {error:.3f} rad, in a phase of {truth[inside].std():.3f} rad")
assert error < 0.03

figure = Figure(figsize=(10, 2.7), layout="constrained")
panels = figure.subplots(1, 4)
for axes, picture, title in zip(panels, counts, ["In focus", "Out of focus"], strict=False):
    axes.imshow(np.log1p(picture[32:-32, 32:-32]), cmap="magma")
    axes.set_title(title)
for axes, phase, title in zip(panels[2:], [truth, recovered], ["True", "Recovered"], strict=True):
    shown = axes.imshow(without_piston(phase), cmap="RdBu_r", vmin=-1.8, vmax=1.8)
    axes.set_title(f"{title} phase")
for axes in panels:
    axes.set_axis_off()
figure.colorbar(shown, ax=panels[-1], label="rad")
figure.savefig("phase_retrieval.png", dpi=110)
print("wrote phase_retrieval.png")
