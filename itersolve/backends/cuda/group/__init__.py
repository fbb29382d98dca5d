"""A group of right-hand sides on a GPU. Their vectors are interleaved, and neighbouring threads take the systems."""
