"""The kernels of multigrid's set-up, so that a first call can compile them side by side."""

from functools import cache

from itersolve.backends.kernel import SetUpKernel, Variant
from itersolve.preconditioners.amg import aggregation, coarsest, modes, prolongator, scaling, smoother, strength
from itersolve.sparse import block_matrix, coordinates, matrix, scan, sorting, transposing
from itersolve.sparse.products import by_entries, by_rows, terms


@cache
def usual_kernels(on_gpu: bool, has_modes: bool, is_hermitian: bool) -> tuple[SetUpKernel | Variant, ...]:
    kernels: list[SetUpKernel | Variant] = [
        *(strength.find_links, aggregation.draw_priorities, aggregation.look_around, aggregation.decide),
        *(aggregation.mark_roots, aggregation.join, prolongator.count_aggregates, scan.scan_runs),
        Variant(block_matrix.mirror_blocks, ("values", "new_values")),
        *(terms.count_terms, smoother.invert_norms, smoother.restrict_scales, matrix.convert),
        *(coarsest.spread_out, coarsest.invert_square, coarsest.eliminate_in_panel, coarsest.eliminate_outside),
    ]
    if on_gpu:
        kernels += [by_entries.collect_columns, by_entries.empty_table, by_entries.rank_columns]
        kernels += [scan.add_up_runs]
        numeric = by_entries.gather_blocks if has_modes else by_entries.gather_values
    else:
        kernels += [by_rows.list_columns, by_rows.sort_rows, transposing.take_places]
        numeric = by_rows.add_up_block_rows if has_modes else by_rows.add_up_rows
    kernels += [Variant(numeric, ("left",)), Variant(numeric, ("right",))]
    if on_gpu or has_modes:
        kernels += [coordinates.expand_starts, sorting.take_tickets, sorting.scatter_to_rows, sorting.merge_runs]
    if has_modes:
        kernels += [block_matrix.look_for_gaps, block_matrix.list_full_blocks, strength.measure_blocks]
        kernels += [modes.multiply_modes, modes.factor, modes.substitute]
        kernels += [prolongator.list_aggregates, prolongator.smooth_modes]
    else:
        kernels += [scaling.weigh_rows, prolongator.smooth_constants]
    if not is_hermitian:
        kernels.append(block_matrix.mirror_blocks)
    return tuple(kernels)
