"""The plot of peers.py: the cost of a CG iteration against the size of the system."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from cases import CASES
from entrants import ENTRANTS
from verdicts import is_sound, microseconds_per_iteration

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, SKY, GREEN, ORANGE, PINK, GREY = "#0072B2", "#56B4E9", "#009E73", "#E69F00", "#CC79A7", "#777777"
LINES = {
    "poisson": {
        "cupy": (ORANGE, "v"),
        "jax": (PINK, "^"),
        "warp": (GREEN, "s"),
        "itersolve-pipelined": (SKY, "D"),
        "itersolve": (BLUE, "o"),
    },
    "cpu": {
        "scipy": (ORANGE, "v"),
        "scipy-1": (GREY, "^"),
        "itersolve-cpu-1": (SKY, "D"),
        "itersolve-cpu": (BLUE, "o"),
    },
}


def draw(figures, path):
    """Draws the GPU's figures, or failing those the CPU's. Misses are left out. Returns whether there were any."""
    for group, styles in LINES.items():
        if lines := {key: points for key in styles if (points := _points(figures, group, key))}:
            machine = figures["machine"]
            where = machine["gpu"] if group == "poisson" else f"{machine['cores']} CPU cores"
            _figure(lines, styles, where).savefig(path, dpi=160)
            return True
    return False


def _points(figures, group, key):
    return sorted(
        (runs[key]["rows"], microseconds_per_iteration(runs[key]))
        for name, runs in figures["runs"].items()
        if CASES[name].group == group and key in runs and is_sound(runs[key], runs)
    )


def _figure(lines, styles, where):
    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    for key, points in lines.items():
        (colour, marker), entrant = styles[key], ENTRANTS[key]
        width = 1.4 if entrant.is_peer else 2.6
        axes.loglog(*zip(*points, strict=True), color=colour, marker=marker, ms=5, lw=width, label=entrant.title)
    sizes = sorted({rows for points in lines.values() for rows, _ in points})
    axes.set_xticks(sizes, [f"{rows:,}" if rows < 1e6 else f"{rows / 1e6:.3g}M" for rows in sizes])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.set(xlabel="rows", ylabel="µs per iteration (lower is faster)")
    axes.set_title(f"CG on 2-D Poisson in float64, {where}", loc="left")
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", ncols=2)
    return figure
