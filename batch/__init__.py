"""Batch generation of voice lines and shots: planning, change detection and execution, independent of Blender."""
