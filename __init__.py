"""Speech-driven gestures for any humanoid rig in Blender."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.motion import Motion


def generate(
    audio: str | Path,
    text: str | Path | None = None,
    model: str | Path = "seeg",
    style: str | None = None,
    seed: int = 0,
    *,
    device: str = "auto",
    speaker: str = "",
    language: str | None = None,
    **direction: Any,
) -> Motion:
    """Gestures for a sound or video file.

    `text` is a subtitle file or the words themselves; without it the audio is transcribed. `direction` takes the other
    fields of `core.direction.Direction`. Raises `core.errors.CospeechError` for anything that the caller can put right.
    """
    import warnings

    from .core.direction import Direction
    from .core.text.files import read_cues_from_path_or_text
    from .engine import pipeline
    from .engine.jobs import Job, Voice

    voice = Voice(Path(audio).expanduser(), read_cues_from_path_or_text(text), speaker, language=language)
    [result] = pipeline.run([Job(voice, str(model), Direction(style, seed=seed, **direction))], device)
    for note in result.notes:
        warnings.warn(note, stacklevel=2)
    return result.checked_motion()


def register() -> None:
    """Add the panel and the operators to Blender."""
    from . import blender_addon
    from .blender_addon.headless.registration import register_blender_cli_command

    blender_addon.register()
    register_blender_cli_command(_run_blender_command)


def unregister() -> None:
    from . import blender_addon
    from .blender_addon.headless.registration import unregister_blender_cli_command

    unregister_blender_cli_command()
    blender_addon.unregister()


def glTF2ImportUserExtension() -> object:
    """Create the extension that keeps shape key names. The glTF importer looks this name up in each enabled add-on."""
    from .blender_addon.rig.face_import import MorphTargetNameImporter

    return MorphTargetNameImporter()


def _run_blender_command(argv: list[str]) -> int:
    """Import the command line only when Blender runs it, so that enabling the add-on stays fast."""
    from .cli.main import run_blender_command

    return run_blender_command(argv)
