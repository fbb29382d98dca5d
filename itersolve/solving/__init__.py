"""`solve` and `Solver`: the options, the automatic choice, updates, batches, comparisons and advice."""
