"""The figure of docs/performance.md."""

from pathlib import Path

import matplotlib.pyplot as plt

UNITS = ["audio seconds per second (more is better)", "peak GB per rank (less is better)"]


def plot(results: dict[str, dict[str, tuple[float, float]]], path: Path) -> None:
    """`results` has each recipe's speed and memory by engine."""
    plt.rcParams["svg.fonttype"] = "none"
    figure, grid = plt.subplots(
        len(results), 2, figsize=(9, 5), sharex="col", sharey="row", layout="constrained"
    )
    for row, (recipe, engines) in zip(grid, results.items()):
        colours = ["#0b6bcb" if name.startswith("Shardvox") else "#9aa3ad" for name in engines]
        for axes, unit, values in zip(row, UNITS, zip(*engines.values())):
            axes.bar_label(axes.barh(list(engines), values, color=colours), fmt="%.1f", padding=3)
            axes.set_title(f"{recipe}: {unit}", fontsize=10, loc="left")
            axes.spines[["top", "right"]].set_visible(False)
        row[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
