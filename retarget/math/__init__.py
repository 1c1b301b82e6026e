"""Vector, rotation and signal functions that operate on all frames at once."""
