"""The Blender backend of batches: clips, action libraries, shots, exports and video."""
