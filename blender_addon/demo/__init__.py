"""The demo: a procedural mannequin, a stage and a recorded line."""
