"""Benchmarks of speech detection, and of the comparison of a script with its recording."""
