"""The checks of `python benchmarks/quality`."""
