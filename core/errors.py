"""The exception for user-facing errors."""


class CospeechError(Exception):
    """An error that the user can correct. The message states the cause and the remedy."""
