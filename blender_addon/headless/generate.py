"""Generation for the open file without a user interface, followed by saving, exporting or rendering."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import bpy
from bpy.types import Object, Scene

from ...batch.lines import canonicalize_path
from ...core.errors import CospeechError
from ...core.files import write_atomically
from ...core.outputs import require_outputs_safe_to_overwrite, write_output_with_overwrite_guard
from ...core.types import Progress
from .. import compat, properties
from ..batch import export, shots
from ..engine import maintenance, packs
from ..generation.generate import GenerationOutcome, generate_dialogue_takes, generate_take
from ..generation.update import update_take_in_steps
from ..sequencer import sound
from ..task_runner import run_task_to_completion


@dataclass(frozen=True)
class ShotOptions:
    """What to generate and write. The fields are the options of the Blender command `generate`."""

    outputs: tuple[Path, ...] = ()
    overwrite: bool = False
    subtitles: bool = False
    armature: str = ""
    dialogue: bool = False
    audio: Path | None = None
    frame_range: tuple[int, int] | None = None
    download: bool = False
    settings: dict[str, Any] = field(default_factory=dict[str, Any])
    """`Settings` values that override those of the armature."""
    update: bool = False


def generate_takes_in_open_blend_file(options: ShotOptions, progress: Progress) -> None:
    """Generate takes in the open file, write each output atomically, and print what was written."""
    outputs = _resolve_output_paths(options)
    # Blender runs a command without a context window, and then crashes when a temporary scene is removed.
    with bpy.context.temp_override(window=bpy.data.window_managers[0].windows[0]):  # pyright: ignore[reportGeneralTypeIssues]
        scene = compat.get_context_scene()
        has_exports = any(path.suffix.lower() in export.EXPORTERS for path in outputs)
        armature = shots.find_armature(options.armature) if has_exports or not options.dialogue else None
        outcome = _generate_single_or_dialogue_takes(scene, None if options.dialogue else armature, options, progress)
        progress("", 0)
        print(*outcome.notes, *(f"Made the action '{action.name}'." for action in outcome.actions), sep="\n")
        for path in outputs:
            # The open file holds the user's own work, so it gets no record that would make it replaceable.
            is_open_file = canonicalize_path(path) == canonicalize_path(Path(bpy.data.filepath))
            with (
                write_atomically(path)
                if is_open_file
                else write_output_with_overwrite_guard(path, options.overwrite) as temporary_path
            ):
                shots.save_render_or_export_open_scene(armature, temporary_path, path.stem, options.subtitles)
            frames = "" if path.suffix == ".blend" else f", frames {scene.frame_start} to {scene.frame_end}"
            print(f"Wrote {path}{frames}")


def _generate_single_or_dialogue_takes(
    scene: Scene, armature: Object | None, options: ShotOptions, progress: Progress
) -> GenerationOutcome:
    """Generate for `armature`, or for all characters of the dialogue if it is None."""
    settings = dict(options.settings)
    if options.audio:
        settings["sound"] = sound.add_sound_strip(scene, options.audio, scene.frame_start).name
    if options.download:
        for character in [armature] if armature else properties.list_armatures_with_assigned_speech(scene):
            pack = packs.open_model_pack_manifest(properties.read_character_settings(character, **settings).model)
            run_task_to_completion(maintenance.download_missing_models(pack.downloads), progress)
    if options.update:
        characters = [armature] if armature else properties.list_armatures_with_assigned_speech(scene)
        if not characters:
            raise CospeechError("--dialogue found no character with a Speech or a Speaker, so no take was updated.")
        outcomes = [
            run_task_to_completion(update_take_in_steps(character, scene, **settings), progress)
            for character in characters
        ]
        return GenerationOutcome((), tuple(note for outcome in outcomes for note in outcome.notes))
    if armature:
        return generate_take(armature, scene, options.frame_range, progress, **settings)
    return generate_dialogue_takes(scene, progress, **settings)


def _resolve_output_paths(options: ShotOptions) -> list[Path]:
    """Return the outputs in writing order. The open file is among them only with `overwrite`."""
    if not bpy.data.filepath:
        raise CospeechError("No file is open. Name it before --command, as in `blender -b shot.blend --command ...`.")
    open_path = Path(bpy.data.filepath)
    if not options.outputs and not options.overwrite:
        raise CospeechError("Name an output with -o FILE, or save over the open file with --overwrite.")
    if not options.overwrite and canonicalize_path(open_path) in map(canonicalize_path, options.outputs):
        raise CospeechError(f"{open_path} is the open file. Choose another output, or add --overwrite.")
    require_outputs_safe_to_overwrite(options.outputs, options.overwrite)
    return sorted(options.outputs or [open_path], key=lambda path: shots.OUTPUT_SUFFIXES.index(path.suffix.lower()))
