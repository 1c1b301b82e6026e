"""Speech and Direction as network inputs, and the encoders of those inputs that all models use."""
