"""The easing curve that the models' blends have in common."""

from ..types import Array


def apply_smoothstep(fractions: Array) -> Array:
    """Map `fractions`, clipped to 0..1, to 0..1 with zero slope at both ends."""
    clipped = fractions.clip(0, 1)
    return clipped * clipped * (3 - 2 * clipped)
