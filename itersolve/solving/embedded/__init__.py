"""Solves inside a caller's loop or graph, where the host takes no part."""
