"""Training of the speaker embedding."""
