"""What the differentiable solves of PyTorch and JAX share. Nothing here imports either."""
