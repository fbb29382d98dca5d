"""`Loop` and `Graph`: a user's own kernels, with placeholders for their arguments."""
