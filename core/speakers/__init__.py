"""Speaker diarization: which of the voices in one recording speaks each word or line."""
