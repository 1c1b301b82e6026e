"""The face model: a network for the mouth, and procedural eyes and brows."""
