"""A distributed plan on GPUs, with NCCL between its kernels."""
