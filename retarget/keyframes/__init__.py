"""Reduces solved poses to sparse Bezier keyframes. The entry point is `builder.make_curves`."""
