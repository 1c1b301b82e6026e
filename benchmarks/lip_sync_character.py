"""Plays facial motion on the mannequin as a take at 24 fps, and measures its evaluated mesh."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import bpy
import numpy as np
from cospeech.benchmarks.face_sheet import SCENE_FPS, import_face_only_take, load_character_armature_from_file
from cospeech.blender_addon.rig.skin import read_collection_attribute_array
from cospeech.core.face import FACE_CHANNELS, FaceMotion
from cospeech.core.models.face.tracks import FACE_FPS
from cospeech.core.motion import Motion
from cospeech.core.skeleton import FPS, NEUTRAL_POSE
from cospeech.core.types import Array

_REST_DISTANCE_M = 0.001
"""About a twentieth of the lower lip's travel on "aa"."""
_CLOSED_GAP_M = 0.001
"""The dark line between closed lips is 0.6 mm high."""


@dataclass(frozen=True, eq=False)
class EvaluatedFace:
    """One boolean per scene frame for each state. A frame that was not evaluated is in none of them."""

    are_lips_pressed: Array
    """The lips are closed and not at rest, so a mouth that fails to move does not count as closing."""
    is_mouth_at_rest: Array
    is_eye_closed: Array


def evaluate_face_on_mannequin(face: FaceMotion, frames: Sequence[int]) -> EvaluatedFace:
    """Key `face` with the default settings, and evaluate `frames`, of which 0 is the start of the audio."""
    armature = load_character_armature_from_file("mannequin")
    scene: Any = bpy.context.scene
    head: Any = bpy.data.objects["Mannequin Head"]
    for mesh in [obj for obj in scene.objects if obj.type == "MESH" and obj != head]:
        bpy.data.objects.remove(mesh)
    rest_points = read_collection_attribute_array(head.data.vertices, "co", 3)
    cavity, lips, ink = (_find_material_vertex_indices(head, name) for name in ("Mouth", "Lips", "Ink"))
    blink_points = read_collection_attribute_array(head.data.shape_keys.key_blocks["eyeBlinkLeft"].data, "co", 3)
    lid = ink[(rest_points - blink_points)[ink, 2].argmax()]
    closed_lid_height_m = np.interp(0.95, (0, 1), (rest_points[lid, 2], blink_points[lid, 2]))
    cavity = cavity[np.abs(rest_points[cavity, 0]) < 1e-5]
    vectors = np.broadcast_to(NEUTRAL_POSE, (len(face.values) * FPS // FACE_FPS, *NEUTRAL_POSE.shape))
    with TemporaryDirectory() as directory:
        Motion(vectors, face=face).save(path := Path(directory, "face.npz"))
        import_face_only_take(armature, path)
    states = np.zeros((3, count_scene_frames(face)), bool)
    for frame in frames:
        scene.frame_set(frame)
        vertices = head.evaluated_get(bpy.context.evaluated_depsgraph_get()).data.vertices
        points = read_collection_attribute_array(vertices, "co", 3)
        is_at_rest = np.linalg.norm(points[lips] - rest_points[lips], axis=1).max() < _REST_DISTANCE_M
        is_closed = np.ptp(points[cavity, 2]) < _CLOSED_GAP_M
        states[:, frame] = is_closed and not is_at_rest, is_at_rest, points[lid, 2] < closed_lid_height_m
    return EvaluatedFace(*states)


def count_scene_frames(face: FaceMotion) -> int:
    """Return the number of scene frames that `face` covers."""
    return len(face.values) * SCENE_FPS // FACE_FPS


def concatenate_face_motions(faces: Sequence[FaceMotion]) -> tuple[FaceMotion, Array]:
    """Join `faces` into one take, and return it with the start of each in seconds."""
    offsets_s = np.cumsum([0, *(len(face.values) for face in faces[:-1])]) / FACE_FPS
    return FaceMotion(FACE_FPS, FACE_CHANNELS, np.concatenate([face.values for face in faces])), offsets_s


def _find_material_vertex_indices(head: Any, name: str) -> Array:
    material_index = head.data.materials.find(f"Mannequin {name}")
    polygons = (polygon for polygon in head.data.polygons if polygon.material_index == material_index)
    return np.unique([index for polygon in polygons for index in polygon.vertices])
