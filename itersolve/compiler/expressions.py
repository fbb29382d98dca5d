"""Emits traced values as Python expressions that keep their types under Numba."""

import keyword
import re
from collections.abc import Callable

import numpy as np

from itersolve.compiler.nodes import Node
from itersolve.compiler.traced import common_dtype
from itersolve.support.dtypes import BOOL, INT, REAL, DType

# Every name that a back end's frame or namespace holds. The namespaces cannot be asked, because that would import
# Numba even when the cache is warm, so a test checks this list against them and the generated sources.
_RESERVED = """
    abs abs_squared add_complex_product add_pairs add_product address_of all_integers all_reals all_sums arguments
    arrivals as_array at barrier base block_on_stack bool_ column combine combine_all complex complex128 complex64
    complex_abs complex_divide copy_words cuda dots_of_block dots_of_grid dots_of_rows dots_with end fetch_words
    first_row flag float32 float64 fold give_sums grid_barrier host_word i in_shared inf inside int32 int64 integers
    is_due jit join_system_dots k kernel lane lane_bits lanes last_row loose_add min move_group multiply_diagonals n nan
    nanoseconds next_row offset own_row own_sums part partials parts phase pointer range reals row scratch select settle
    settled shift shuffle sqrt stride sum_blocks sum_grid sum_lane_pairs sum_lanes sum_systems sum_threads sums system
    system_dots term term_number ticket uint32 uint8 value_or_nan weighted
""".split()  # noqa: SIM905


class Names:
    """Hands out identifiers: as close to the preferred name as is legal, and never the same one twice."""

    def __init__(self) -> None:
        self._taken = set(_RESERVED)

    def new(self, preferred: str, alternative: str | None = None) -> str:
        preferred_names = [identifier(name) for name in (preferred, alternative) if name]
        numbered = (f"{preferred_names[-1]}_{number}" for number in range(2, len(self._taken) + 3))
        name = next(name for group in (preferred_names, numbered) for name in group if name not in self._taken)
        self._taken.add(name)
        return name


def identifier(preferred: str) -> str:
    """A legal name that does not start with an underscore."""
    name = re.sub(r"\W", "_", preferred, flags=re.ASCII).lstrip("_") or "value"
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"the_{name}"


def type_name(dtype: DType) -> str:
    return "bool_" if dtype == BOOL else dtype.name


def literal(value: complex, dtype: DType) -> str:
    """A bare float literal would promote a float32 expression."""
    if dtype.kind == "c":
        return f"{dtype.name}(complex({complex(value).real!r}, {complex(value).imag!r}))"
    if dtype in (BOOL, INT, REAL):
        text = repr(dtype.type(value).item())
        return f"({text})" if text.startswith("-") else text
    return f"{dtype.name}({float(value.real)!r})"


def converted(text: str, source: DType, target: DType) -> str:
    return text if source == target else f"{type_name(target)}({bare(text)})"


def bare(text: str) -> str:
    """Drops the parentheses round a whole expression."""
    depth = 0
    for character in text[:-1]:
        depth += {"(": 1, ")": -1}.get(character, 0)
        if depth == 0:
            return text
    return text[1:-1] if text.startswith("(") else text


def emit(node: Node, text_of: Callable[[Node], str]) -> str:
    """The expression for an element-wise or scalar node, given those of its arguments."""

    def as_type(arg: Node, dtype: DType) -> str:
        return literal(arg.detail, dtype) if arg.is_literal else converted(text_of(arg), arg.dtype, dtype)

    args, dtype = node.args, node.dtype
    match node.op:
        case "literal":
            return literal(node.detail, dtype)
        case "zeros":
            return literal(0, dtype)
        case "infinities":
            return literal(complex(np.inf, np.inf) if dtype.kind == "c" else np.inf, dtype)
        case "cast" | "copy":
            return as_type(args[0], dtype)
        case "where":
            return f"select({bare(text_of(args[0]))}, {bare(as_type(args[1], dtype))}, {bare(as_type(args[2], dtype))})"
        case "/" if dtype.kind == "c" and args[1].dtype.kind == "c":
            return f"complex_divide({bare(as_type(args[0], dtype))}, {bare(as_type(args[1], dtype))})"
        case "/" if dtype.kind == "c":
            top, bottom = text_of(args[0]), as_type(args[1], np.finfo(dtype).dtype)
            return f"{dtype.name}(complex({top}.real / {bottom}, {top}.imag / {bottom}))"
        case "+" | "-" | "*" | "/" | "&" | "|":
            return f"({as_type(args[0], dtype)} {node.op} {as_type(args[1], dtype)})"
        case "<" | "<=" | ">" | ">=" | "==" | "!=":
            return f"({as_type(args[0], common_dtype(args))} {node.op} {as_type(args[1], common_dtype(args))})"
        case "negative":
            return f"(-{text_of(args[0])})"
        case "not":
            return f"(not {text_of(args[0])})"
        case "abs":
            return f"{'complex_abs' if args[0].dtype.kind == 'c' else 'abs'}({bare(text_of(args[0]))})"
        case "sqrt":
            return f"sqrt({bare(as_type(args[0], dtype))})"
        case "real" | "imag":
            return f"{text_of(args[0])}.{node.op}"
        case "conjugate":
            return f"{text_of(args[0])}.conjugate()"
    raise AssertionError(f"no source for {node.op}")
