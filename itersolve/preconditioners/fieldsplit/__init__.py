"""A preconditioner for a system of two fields, made of one for each."""
