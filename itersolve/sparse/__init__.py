"""Matrices as data: their checks, and the choice of a storage format."""
