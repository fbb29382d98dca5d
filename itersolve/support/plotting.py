"""The pictures. They need Matplotlib, which is optional."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_GREY = "0.4"
_MOST_MARKED_POINTS = 30
_LARGEST_DRAWN = 1e200  # near the largest float, the ticks of a logarithmic axis overflow


def draw_history(
    ax: Any, norms: NDArray[np.float64], residual: float, tolerance: float, label: str, parts: Sequence[tuple[int, str]]
) -> Any:
    """`norms` begins at iteration 0, and each of the `parts` has its first iteration and its name.

    Several histories on one axes share the legend's other entries.
    """
    ax = ax or _new_axes(height=4.0)
    last = len(norms) - 1
    # Zero has no place on this scale: a curve that reaches it leaves through the bottom.
    if ax.get_yscale() != "log" and not any(0 < norm < _LARGEST_DRAWN for norm in (norms[0], residual, tolerance)):
        ax.set_ylim(0.1, 10, auto=True)
        ax.update_datalim([(0, 1)])
    (curve,) = ax.plot(_drawable(norms), label=label, marker="." if last <= _MOST_MARKED_POINTS else None)
    ax.plot(last, _drawable(residual), "o", color=curve.get_color(), markerfacecolor="none", markersize=8)
    for first, name in parts:
        ax.axvline(first, color=curve.get_color(), linestyle=":", linewidth=1)
        place = {"xycoords": ax.get_xaxis_transform(), "textcoords": "offset points", "rotation": 90, "va": "center"}
        ax.annotate(name, (first, 0.55), (3, 0), color=curve.get_color(), size="small", **place)
    if 0 < tolerance < _LARGEST_DRAWN:
        ax.axhline(tolerance, color=_GREY, linestyle="--", linewidth=1, gid="tolerance")
        ax.update_datalim([(0, tolerance)])
    ax.update_datalim([(1, 1)], updatey=False)  # room for whole-number ticks, even with no iterations
    ax.set(yscale="log", xlabel="iteration", ylabel="residual norm")
    ax.autoscale_view()
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True, nbins=6)
        ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.grid(True, alpha=0.3)
    _history_legend(ax)
    return ax


def draw_times(ax: Any, names: Sequence[str], seconds: Sequence[float], notes: Sequence[str], title: str) -> Any:
    """One bar for each name, with its note at the end."""
    ax = ax or _new_axes(height=1.2 + 0.4 * len(names))
    bars = ax.barh(range(len(names)), 1e3 * np.array(seconds), height=0.65, tick_label=names)
    ax.bar_label(bars, notes, padding=4)
    ax.set(xlabel="time of a warm run (ms)", ylim=(len(names) - 0.4, -0.6))
    ax.set_title(title, fontsize="medium", wrap=True)
    ax.margins(x=0.3)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _drawable(norms: NDArray[np.float64] | float) -> NDArray[np.float64]:
    return np.where(norms < _LARGEST_DRAWN, norms, np.nan)


def _history_legend(ax: Any) -> None:
    from matplotlib.lines import Line2D

    keys = [Line2D([], [], color=_GREY, linestyle="", marker="o", markerfacecolor="none", label="true residual of x")]
    if any(line.get_gid() == "tolerance" for line in ax.lines):
        keys.append(Line2D([], [], color=_GREY, linestyle="--", linewidth=1, label="tolerance"))
    ax.legend(handles=[*ax.get_legend_handles_labels()[0], *keys], loc="best", fontsize="small")


def _new_axes(height: float) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError('plots need Matplotlib: install the "plot" extra, or run: pip install matplotlib') from None
    return pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]
