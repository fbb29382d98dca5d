"""Draws `Loop.to_dot()` with Matplotlib, so that the notebooks need no Graphviz."""

import re

from matplotlib import pyplot

_NODE = re.compile(r'(\w+) \[label="(.*)", shape=(\w+)\];')
_EDGE = re.compile(r'(\w+) -> (\w+)(?: \[label="(.*)",.*\])?;')
_COLOURS = {"box": "lightblue", "doubleoctagon": "palegreen", "diamond": "moccasin"}


def draw_loop(dot: str) -> None:
    """The stages in a row, with the edge that closes the loop above them."""
    nodes = _NODE.findall(dot)
    ax = pyplot.subplots(figsize=(1.3 * len(nodes), 1.6))[1]
    ax.set(xlim=(-0.5, len(nodes) - 0.5), ylim=(-0.25, 1))
    ax.set_axis_off()
    boxes = {}
    for place, (name, label, shape) in enumerate(nodes):
        frame = {"boxstyle": "round,pad=0.5", "facecolor": _COLOURS.get(shape, "0.92")}
        boxes[name] = ax.text(place, 0, label, ha="center", va="center", bbox=frame)
    for start, end, label in _EDGE.findall(dot):
        tail, head = boxes[start], boxes[end]
        arrow = {"arrowstyle": "-|>", "color": "0.2", "patchA": tail.get_bbox_patch(), "patchB": head.get_bbox_patch()}
        if label:
            arrow |= {"connectionstyle": f"bar,fraction={0.5 / len(nodes)}", "linestyle": "--"}
            ax.text((tail.get_position()[0] + head.get_position()[0]) / 2, 0.55, label, ha="center")
        ax.annotate("", head.get_position(), tail.get_position(), arrowprops=arrow)
