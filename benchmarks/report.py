"""Print a run that `run.py --save` recorded as a table for the manual, and draw it.

python benchmarks/report.py run.json [chart.svg]
"""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt

NAMES = {"jax": "JAX", "torch": "PyTorch", "autograd": "Autograd", "pytensor": "PyTensor"}


def rounded(number):
    return f"{float(f'{number:.3g}'):,g}" if number < 1e6 else f"{float(f'{number:.3g}'):,.0f}"


def ratios(record, key):
    return {name: row["jax"][key] / row["funcgrad"][key] for name, row in record.items()}


def print_table(record):
    tools = list(dict.fromkeys(tool for row in record.values() for tool in row))
    print(
        "| Workload |", " | ".join(NAMES.get(tool, tool) for tool in tools), "| Speed-up on JAX |"
    )
    print("|---|" + "--:|" * (len(tools) + 1))
    speedups = ratios(record, "steady")
    for name, row in record.items():
        cells = [
            f"{rounded(row[t]['steady'] * 1e6)} ({row[t]['first']:.2f})" if t in row else "none"
            for t in tools
        ]
        print(f"| `{name}` |", " | ".join(cells), f"| {speedups[name]:.1f} |")
    mean = statistics.geometric_mean(speedups.values())
    first_call = 1 / statistics.geometric_mean(ratios(record, "first").values())
    print(f"\nGeometric means: {mean:.1f} times JAX's speed, {first_call:.2f} of its first call")


def draw(record, path):
    speedups = dict(sorted(ratios(record, "steady").items(), key=lambda item: item[1]))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    lengths = [speedup - 1 for speedup in speedups.values()]
    bars = axes.barh(list(speedups), lengths, left=1, color="#2b6cb0")
    axes.bar_label(bars, [f"{speedup:.1f}×" for speedup in speedups.values()], padding=3)
    axes.set(xscale="log", xlabel="JAX's time over funcgrad's, after the first call")
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100, 200) if tick < 2 * max(lengths)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.endswith("svg") else None)


if __name__ == "__main__":
    record = json.loads(Path(sys.argv[1]).read_text())
    print_table(record)
    if sys.argv[2:]:
        draw(record, sys.argv[2])
