"""Audio decoding and acoustic feature extraction."""
