"""Draw the manual's plot: `python -m benchmarks.plot PLOT.svg RESULTS.json...`."""

import json
import sys
from pathlib import Path

from matplotlib import pyplot, ticker

PANELS = {
    "kernels": "Embedded kernels: times faster than PyTorch",
    "peers": "Round trips: times faster than each model server",
}


def draw(plot: Path, results: dict[str, list[dict]]) -> None:
    panels = {
        title: [row for row in results[name] if "the best" not in row["name"]]
        for name, title in PANELS.items()
    }
    pyplot.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, axes = pyplot.subplots(
        len(panels),
        figsize=(8, 8.5),
        height_ratios=[len(rows) for rows in panels.values()],
        layout="constrained",
    )
    for axis, (title, rows) in zip(axes, panels.items(), strict=True):
        names, values = [row["name"] for row in rows], [row["value"] for row in rows]
        colours = ["#2a6f97" if value >= 1 else "#c1440e" for value in values]
        bars = axis.barh(names, [value - 1 for value in values], left=1, color=colours)
        axis.bar_label(bars, [f"{value:.1f}" for value in values], padding=3)
        axis.axvline(1, color="black", linewidth=0.8)
        axis.set(title=title, xscale="log", xlim=(0.4, 150), ylim=(len(rows) - 0.4, -0.6))
        ticks = 0.5, 1, 2, 5, 10, 20, 50, 100
        axis.set_xticks(ticks, list(map(str, ticks)))
        axis.xaxis.set_minor_locator(ticker.NullLocator())
        axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(plot, metadata={"Date": None})


if __name__ == "__main__":
    files = (json.loads(Path(name).read_text()) for name in sys.argv[2:])
    draw(Path(sys.argv[1]), {name: rows for file in files for name, rows in file.items()})
