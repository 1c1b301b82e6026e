"""Training of the face model's viseme network."""
