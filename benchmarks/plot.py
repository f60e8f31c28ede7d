"""Draw the manual's plot: `python -m benchmarks.plot PLOT.svg RESULTS.json...`.

Each row of a benchmark is a dot, on the line of its op or program.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib import pyplot, ticker

PANELS = {
    "kernels": "Embedded ops, over dtypes and layouts: times faster than PyTorch",
    "fusion": "Fused programs: times faster than the better of torch.compile and jax.jit",
    "layers": "Pieces of models, through the Tensor API: times faster than PyTorch",
    "peers": "Round trips: times faster than each model server",
}
MODES = {"one thread": ("#2a6f97", -0.17), "all threads": ("#c1440e", 0.17), "": ("#444444", 0)}
"""The colour of each, and how far it is from the middle of its line."""
TICKS = 0.25, 0.5, 1, 2, 5, 10, 20, 50, 100


def lines_of(benchmark: str, rows: list[dict]) -> dict[str, list[tuple[str, float]]]:
    """For each line, the mode and the value of its dots."""
    lines = defaultdict(list)
    for row in rows:
        name, _, mode = row["name"].partition("; ")
        if "the best" in name:
            continue
        if benchmark == "kernels" and "geometric mean" not in name:
            name = name.partition(",")[0] + " f+b" * name.endswith("f+b")
        lines[name].append((mode if mode in MODES else "", row["value"]))
    return lines


def draw(plot: Path, results: dict[str, list[dict]]) -> None:
    panels = {PANELS[name]: lines_of(name, results[name]) for name in PANELS if name in results}
    heights = [len(lines) + 2 for lines in panels.values()]
    pyplot.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, axes = pyplot.subplots(
        len(panels),
        figsize=(9, 0.5 + 0.24 * sum(heights)),
        height_ratios=heights,
        layout="constrained",
        squeeze=False,
    )
    legend = {}
    for (axis,), (title, lines) in zip(axes, panels.items(), strict=True):
        for height, dots in enumerate(lines.values()):
            for mode, value in dots:
                colour, offset = MODES[mode]
                legend[mode] = axis.scatter(value, height + offset, 14, colour, alpha=0.7, lw=0)
        axis.axvline(1, color="black", linewidth=0.8)
        axis.set(title=title, xscale="log", ylim=(len(lines) - 0.4, -0.6))
        axis.set_xticks(TICKS, list(map(str, TICKS)))
        axis.set_yticks(range(len(lines)), list(lines))
        axis.xaxis.set_minor_locator(ticker.NullLocator())
        axis.grid(axis="y", color="#eeeeee")
        axis.set_axisbelow(True)
        axis.spines[["top", "right"]].set_visible(False)
    legend.pop("", None)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(plot, metadata={"Date": None})


if __name__ == "__main__":
    files = (json.loads(Path(name).read_text()) for name in sys.argv[2:])
    draw(Path(sys.argv[1]), {name: rows for file in files for name, rows in file.items()})
