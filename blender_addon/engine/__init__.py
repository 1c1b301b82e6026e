"""Blender's side of the engine: its Python environment, its process, and the model packs that it can load."""
