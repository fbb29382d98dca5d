"""The host side of least squares: `lstsq`, and what SciPy's two signatures run on."""
