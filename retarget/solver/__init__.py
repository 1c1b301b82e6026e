"""Converts between motion vectors and the bone rotations of a mapped rig, with collision avoidance."""
