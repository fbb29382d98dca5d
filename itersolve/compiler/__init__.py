"""Programs of vector and scalar arithmetic: traced, planned into stages, and written as source or run on NumPy."""
