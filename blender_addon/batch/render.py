"""Rendering of a scene to a video with sound."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, cast

import bpy

from ...core.errors import CospeechError
from ...core.files import write_atomically
from ...core.types import Progress, ignore_progress
from .. import compat
from ..sequencer.strips import find_scene_with_sequencer_strips
from ..sequencer.subtitles import merge_subtitle_cues_of_channels, read_transcript_source

if TYPE_CHECKING:  # The strip types have other names before Blender 4.4.
    from bpy.types import Scene, SceneStrip, TextStrip, VectorFont


def render_video(scene: Scene, path: str | Path, subtitles: bool = False, progress: Progress = ignore_progress) -> Path:
    """Render the scene's frame range to an .mp4, with the sound strips of its timeline. Returns the absolute path.

    Text strips in a scene's own sequencer hide its 3D view, so a temporary edit scene is rendered instead. `scene` is
    not modified.
    """
    path = Path(path).absolute()
    if not scene.camera:
        raise CospeechError(f"The scene '{scene.name}' has no camera to render through. Add one.")
    if path.suffix.lower() != ".mp4":
        raise CospeechError(f"Cannot write {path.name}: a video's name must end in .mp4.")
    timeline_scene, view = find_scene_with_sequencer_strips(scene, "SOUND")
    frame_offset = round(view.frame_offset)
    edit_scene = timeline_scene.copy()
    data_directory = bpy.utils.system_resource("DATAFILES")  # pyright: ignore[reportAttributeAccessIssue]
    font = bpy.data.fonts.load(str(Path(data_directory, "fonts", "Inter.woff2")))

    def report_rendered_frame(*_: object) -> None:
        frame_count = edit_scene.frame_end - edit_scene.frame_start + 1
        progress("Rendering", (edit_scene.frame_current - edit_scene.frame_start + 1) / frame_count)

    bpy.app.handlers.render_post.append(report_rendered_frame)
    try:
        _configure_video_output(edit_scene, scene)
        edit_scene.frame_start, edit_scene.frame_end = scene.frame_start - frame_offset, scene.frame_end - frame_offset
        editor = edit_scene.sequence_editor or edit_scene.sequence_editor_create()
        strips = compat.get_strips(editor)
        scene_channel = max((strip.channel for strip in strips), default=0) + 1
        text_channel = scene_channel + 1
        scene_strip = cast("SceneStrip", strips.new_scene(scene.name, scene, scene_channel, edit_scene.frame_start))
        scene_strip.volume, scene_strip.blend_type = 0, "REPLACE"
        editor.channels[scene_channel].mute = editor.channels[text_channel].mute = False
        text_source = read_transcript_source(scene, "")
        for cue in merge_subtitle_cues_of_channels(text_source) if subtitles and isinstance(text_source, list) else ():
            start, end = (round((time_s or 0) * view.fps) - frame_offset for time_s in (cue.start_s, cue.end_s))
            text_strip = compat.create_text_strip(editor, "Subtitle", text_channel, start, max(end, start + 1))
            _format_subtitle_strip(text_strip, cue.text, font, edit_scene.render.resolution_y)
        # Blender expands # and {} in an output path, so it renders to a path without them.
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file, TemporaryDirectory() as root:
            video_path = Path(root, "video.mp4")
            edit_scene.render.filepath = str(video_path)
            bpy.ops.render.render(animation=True, scene=edit_scene.name)
            file.write(video_path.read_bytes())
    except CospeechError:
        raise
    except (OSError, RuntimeError) as error:
        raise CospeechError(f"Cannot render {path}: {str(error).strip()}") from error
    finally:
        bpy.app.handlers.render_post.remove(report_rendered_frame)
        bpy.data.batch_remove([edit_scene, font])
    return path


def _configure_video_output(edit_scene: Scene, scene: Scene) -> None:
    """Select H.264 and AAC, with the resolution and color management of `scene`."""
    render = edit_scene.render
    # H.264 needs even dimensions.
    render.resolution_x, render.resolution_y = (
        size * scene.render.resolution_percentage // 200 * 2
        for size in (scene.render.resolution_x, scene.render.resolution_y)
    )
    render.resolution_percentage, render.use_sequencer, render.use_file_extension = 100, True, False
    for name in ("view_transform", "look", "exposure", "gamma"):
        setattr(edit_scene.view_settings, name, getattr(scene.view_settings, name))
    compat.set_render_output_to_ffmpeg(render.image_settings)
    assert render.ffmpeg
    render.ffmpeg.format, render.ffmpeg.codec, render.ffmpeg.audio_codec = "MPEG4", "H264", "AAC"
    render.ffmpeg.constant_rate_factor = "HIGH"


def _format_subtitle_strip(strip: TextStrip, text: str, font: VectorFont, video_height: int) -> None:
    strip.text, strip.blend_type, strip.location, strip.wrap_width = text, "ALPHA_OVER", (0.5, 0.06), 0.9
    strip.font, strip.font_size = font, video_height / 25
    strip.use_box, strip.box_color = True, (0, 0, 0, 0.55)  # pyright: ignore[reportAttributeAccessIssue]
