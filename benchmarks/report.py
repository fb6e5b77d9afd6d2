"""Print runs that `run.py --save` recorded as tables for the manual, and draw them in one chart.

python benchmarks/report.py run.json [more.json] chart.svg
"""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt

NAMES = {
    "interpreted": "funcgrad without `jit`",
    "jax": "JAX",
    "torch": "PyTorch",
    "inductor": "torch.compile",
    "autograd": "Autograd",
    "pytensor": "PyTensor",
}


def rounded(number):
    return f"{float(f'{number:.3g}'):,g}" if number < 1e6 else f"{float(f'{number:.3g}'):,.0f}"


def lead(row):
    """The fastest peer's time over that of the first tool, and that peer's name."""
    ours, *peers = row
    best = min(peers, key=lambda tool: row[tool]["steady"])
    return row[best]["steady"] / row[ours]["steady"], NAMES[best]


def print_table(record):
    tools = list(dict.fromkeys(tool for row in record.values() for tool in row))
    print("| Workload |", " | ".join(NAMES.get(tool, tool) for tool in tools), "| Lead |")
    print("|---|" + "--:|" * (len(tools) + 1))
    for name, row in record.items():
        cells = [
            f"{rounded(row[t]['steady'] * 1e6)} ({row[t]['first']:.2f})" if t in row else "none"
            for t in tools
        ]
        print(f"| `{name}` |", " | ".join(cells), f"| {lead(row)[0]:.1f} |")
    mean = statistics.geometric_mean(lead(row)[0] for row in record.values())
    print(f"\nBy geometric mean, {mean:.1f} times the speed of the fastest peer")
    for tool in tools[1:]:
        pairs = [(row[tool], row[tools[0]]) for row in record.values() if tool in row]
        speed = statistics.geometric_mean(a["steady"] / b["steady"] for a, b in pairs)
        first = statistics.geometric_mean(b["first"] / a["first"] for a, b in pairs)
        print(f"{NAMES[tool]}: {speed:.1f} times its speed, {first:.2f} of its first call")


def draw(record, path):
    leads = dict(sorted(((name, lead(row)) for name, row in record.items()), key=lambda x: x[1]))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    figure, axes = plt.subplots(figsize=(7, 1 + len(leads) / 4.5), layout="constrained")
    lengths = [speedup - 1 for speedup, _ in leads.values()]
    colours = ["#2b6cb0" if length > 0 else "#c05621" for length in lengths]
    axes.barh(list(leads), lengths, left=1, color=colours)
    for row, (speedup, peer) in enumerate(leads.values()):
        axes.text(1.05 * max(speedup, 1), row, f"{speedup:.1f}× {peer}", va="center")
    axes.set(xscale="log", xlabel="The fastest peer's time over funcgrad's, after the first call")
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100, 200) if tick < 2 * max(lengths)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.margins(y=0.02)
    axes.set_xlim(0.9 * min(1, 1 + min(lengths)), 3 * (1 + max(lengths)))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.endswith("svg") else None)


if __name__ == "__main__":
    *paths, chart = sys.argv[1:]
    records = [json.loads(Path(path).read_text()) for path in paths]
    for record in records:
        print_table(record)
    whole = {name: row for record in records for name, row in record.items()}
    mean = statistics.geometric_mean(lead(row)[0] for row in whole.values())
    print(f"On all {len(whole)} workloads, {mean:.1f} times the speed of the fastest peer")
    draw(whole, chart)
