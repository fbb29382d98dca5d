"""What has a product: stored matrices, row functions, Python callbacks and null spaces."""
