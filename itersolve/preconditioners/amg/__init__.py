"""Algebraic multigrid by smoothed aggregation. docs/multigrid.md describes the algorithm."""
