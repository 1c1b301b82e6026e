"""The version check that all stored formats share."""

from .errors import CospeechError


def reject_newer_format_version(version: object, supported: int, source: object) -> None:
    """Raise `CospeechError` if `source`, a path or a description, has a format `version` newer than `supported`.

    A `version` that is not a number raises `TypeError`, which the caller reports like any other malformed content.
    """
    if not isinstance(version, int | float):
        raise TypeError(f"format must be a number, got {version!r}")
    if version > supported:
        raise CospeechError(
            f"{source} was saved by a newer cospeech (format {version}; this version reads up to {supported}). "
            "Update the add-on to open it."
        )
