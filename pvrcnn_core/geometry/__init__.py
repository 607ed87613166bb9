"""Value types and their geometry. NumPy and SciPy only."""
