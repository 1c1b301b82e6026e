"""Retargeting: converts a `Motion` and a `Rig` to sparse animation curves or a BVH file. Needs only numpy."""
