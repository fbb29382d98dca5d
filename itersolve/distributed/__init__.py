"""Matrices whose rows are shared out among MPI ranks, and their solvers. Whatever takes one of them is collective."""
