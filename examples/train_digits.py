"""Train a small neural network on scikit-learn's 8 × 8 handwritten digits.

A whole epoch, Adam's updates included, is one compiled call. The check is the accuracy on digits
that were held out. The plot goes to train_digits.png.
"""

from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import funcgrad as fg

WIDTHS, EPOCHS, BATCH = (64, 64, 10), 60, 32
RATE, MEAN_DECAY, SQUARE_DECAY = 3e-3, 0.9, 0.999


def scores(layers, x):
    for weights, bias in layers[:-1]:
        x = np.tanh(x @ weights + bias)
    weights, bias = layers[-1]
    return x @ weights + bias


def cross_entropy(layers, x, labels):
    logits = scores(layers, x)
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(x)), labels])


def adam_step(state, x, labels):
    layers, mean, square, count = state
    slopes, count = fg.grad(cross_entropy)(layers, x, labels), count + 1
    mean = fg.tree.map(lambda m, g: MEAN_DECAY * m + (1 - MEAN_DECAY) * g, mean, slopes)
    square = fg.tree.map(lambda s, g: SQUARE_DECAY * s + (1 - SQUARE_DECAY) * g**2, square, slopes)
    rate = RATE * np.sqrt(1 - SQUARE_DECAY**count) / (1 - MEAN_DECAY**count)
    layers = fg.tree.map(lambda w, m, s: w - rate * m / (np.sqrt(s) + 1e-8), layers, mean, square)
    return layers, mean, square, count


@fg.jit
def train_epoch(state, x, labels, batches):
    for batch in batches:
        state = adam_step(state, x[batch], labels[batch])
    return state


images, digits = load_digits(return_X_y=True)
x, held_x, labels, held_labels = train_test_split(images / 16, digits, random_state=0)

random = np.random.default_rng(0)
layers = [(random.normal(0, m**-0.5, (m, n)), np.zeros(n)) for m, n in pairwise(WIDTHS)]
zeros = fg.tree.map(np.zeros_like, layers)
state = layers, zeros, zeros, np.int64(0)

losses = []
for _ in (bar := trange(EPOCHS, desc="training", unit="epoch")):
    batches = random.choice(len(x), (len(x) // BATCH, BATCH), replace=False)
    state = train_epoch(state, x, labels, batches)
    layers = state[0]
    losses.append([cross_entropy(layers, x, labels), cross_entropy(layers, held_x, held_labels)])
    bar.set_postfix(loss=f"{losses[-1][0]:.4f}", refresh=False)

accuracy = np.mean(scores(layers, held_x).argmax(axis=1) == held_labels)
print(f"{accuracy:.1%} of {len(held_x)} held-out digits are read correctly")
assert accuracy > 0.96

figure = Figure(figsize=(7, 4), layout="constrained")
axes = figure.subplots()
axes.semilogy(np.arange(1, EPOCHS + 1), losses, label=["training", "held out"])
axes.set(xlabel="epoch", ylabel="cross-entropy")
axes.legend(frameon=False)
figure.savefig("train_digits.png", dpi=150)
print("wrote train_digits.png")
