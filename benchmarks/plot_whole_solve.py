"""Draws the README's picture from the first table of docs/performance.md, so that the two cannot differ."""

import argparse
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from plot import BLUE, GREY, SKY

DOCS = Path(__file__).parent.parent / "docs"
HEADING = '| Problem | Rows | `M="amg"`, ms | Its iterations | No options, ms | Its iterations | AMGX, ms |'


class WholeSolve(NamedTuple):
    label: str
    ms: float
    with_multigrid: bool
    amgx_ms: float


def whole_solves(page):
    """Each problem has the faster of our two calls, as it has the fastest of AMGX's configurations."""
    lines = page.splitlines()
    for line in takewhile(bool, lines[lines.index(HEADING) + 2 :]):
        problem, rows, multigrid, _, plain, _, amgx = (cell.strip() for cell in line.split("|")[1:-1])
        fastest = min(float(cell) for cell in (multigrid, plain) if cell)
        yield WholeSolve(f"{problem}, {rows}", fastest, fastest == float(multigrid), float(amgx))


def figure_of(solves):
    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(solves))

    def draw(chosen, offset, lengths, **style):
        bars = axes.barh(places[chosen] + offset, np.array(lengths)[chosen], height=0.38, **style)
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)

    ours, with_multigrid = [solve.ms for solve in solves], np.array([solve.with_multigrid for solve in solves])
    draw(with_multigrid, -0.2, ours, color=BLUE, label="itersolve with multigrid")
    draw(~with_multigrid, -0.2, ours, color=SKY, label="itersolve with no options")
    draw(places, 0.2, [solve.amgx_ms for solve in solves], color=GREY, label="AMGX 2.5.0, a separate run")
    axes.set_yticks(places, [solve.label for solve in solves])
    axes.invert_yaxis()
    axes.set(xlabel="ms (lower is faster)", ylabel="problem and rows")
    axes.set_title("The whole solve, set-up included, on an H100", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    return figure


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=DOCS / "whole-solve.png", help="default: %(default)s")
    solves = list(whole_solves((DOCS / "performance.md").read_text(encoding="utf-8")))
    figure_of(solves).savefig(parser.parse_args(arguments).out, dpi=160)


if __name__ == "__main__":
    main()
