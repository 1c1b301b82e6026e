"""Word timing: forced alignment, transcription and voice activity detection."""
