"""Adds the demo to a scene: the mannequin, its recorded line and a stage."""

from pathlib import Path

import bpy
from bpy.types import Object, Scene
from mathutils import Vector

from ...core.text.transcripts import parse_json_transcript
from ..sequencer import sound, strips, subtitles
from .mannequin import add_mannequin
from .stage import add_backdrop_lights_and_camera, keyframe_camera_cuts

DEMO_AUDIO_PATH = Path(__file__).with_name("demo_line.ogg")
_SHOTS_BY_START_S = {0.0: "full", 2.5: "medium", 11.0: "full", 18.2: "medium"}
"""The cuts fall between the sentences of the line."""
_PROP_CLEARANCE_M = 0.8
_MAX_PROP_SIZE_M = 3
"""A larger mesh counts as scenery, such as a room or a floor, and is not avoided."""


def add_demo_character(scene: Scene) -> Object:
    """Add the mannequin at the 3D cursor and return its armature, which becomes the active object.

    The line is added only if the timeline has no sound, and the stage only if the scene has no objects.
    """
    is_empty_scene = not scene.objects
    if not is_empty_scene:
        location = _find_location_clear_of_objects(scene)
    else:
        location = Vector()
        add_backdrop_lights_and_camera(scene)
    collection = bpy.data.collections.new("Mannequin")
    scene.collection.children.link(collection)
    armature = add_mannequin(collection)
    armature.location = location
    if not any(strips.iterate_flattened_sequencer_strips(scene, "SOUND")):
        _add_demo_speech(scene)
        if is_empty_scene and scene.camera:
            fps = strips.get_scene_fps(scene)
            cuts = {scene.frame_start + round(start_s * fps): shot for start_s, shot in _SHOTS_BY_START_S.items()}
            keyframe_camera_cuts(scene.camera, cuts)
    return armature


def _find_location_clear_of_objects(scene: Scene) -> Vector:
    """Return the cursor's location, moved along +X until it clears all props. The default cube would hide the hands."""
    location = scene.cursor.location.copy()
    props = [obj for obj in scene.objects if obj.type == "MESH" and max(obj.dimensions[:]) < _MAX_PROP_SIZE_M]
    for bounds in sorted(map(_compute_world_bounds, props), key=lambda bounds: bounds[0][0]):
        hips = location + Vector((0, 0, 1))
        if all(
            minimum - _PROP_CLEARANCE_M < hips[axis] < maximum + _PROP_CLEARANCE_M
            for axis, (minimum, maximum) in enumerate(bounds)
        ):
            location.x = bounds[0][1] + _PROP_CLEARANCE_M
    return location


def _compute_world_bounds(obj: Object) -> list[tuple[float, float]]:
    """Return the (minimum, maximum) of the object's bounding box along each world axis."""
    corners = [obj.matrix_world @ Vector(corner) for corner in obj.bound_box]
    return [(min(values), max(values)) for values in zip(*corners, strict=True)]


def _add_demo_speech(scene: Scene) -> None:
    strip = sound.add_sound_strip(scene, DEMO_AUDIO_PATH, scene.frame_start)
    strip.name = "Demo Voice"
    assert strip.sound
    strip.sound.pack()  # so that the .blend does not depend on this installation
    scene.sync_mode = "AUDIO_SYNC"
    cues = parse_json_transcript(DEMO_AUDIO_PATH.with_suffix(".json").read_text())
    subtitles.add_text_strips(scene, cues, scene.frame_start, DEMO_AUDIO_PATH.stem)
