"""Clips and exports with hips, legs and a face, measured on the evaluated character."""

import csv
import json
import math
import shutil
from pathlib import Path

import bpy
import numpy as np
import pytest
from cospeech.benchmarks.aiming import AimProbe
from cospeech.blender_addon import compat
from cospeech.blender_addon.batch import shots
from cospeech.blender_addon.rig import mapping
from cospeech.cli.main import main

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "compatibility/format_1"
BODY_HEIGHT_M = 1.75


@pytest.fixture
def run_clips(tmp_path):
    """Return a function that makes the files `outputs` from one line, and returns the report's rows."""
    for suffix in (".ogg", ".json"):
        shutil.copy(FIXTURE_DIRECTORY / f"lines/greet{suffix}", tmp_path / f"line{suffix}")

    def run_sheet(outputs, *options):
        rows = [f"line.ogg,line.json,{output}" for output in outputs]
        (tmp_path / "jobs.csv").write_text("\n".join(["audio,text,output", *rows]))
        assert main(["batch", str(tmp_path / "jobs.csv"), "--blend", str(tmp_path / "hero.blend"), *options]) == 0
        with (tmp_path / "report.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return run_sheet


def sample_clip(bone_names, frames=None):
    """Return the world positions of the bones, frames x bones x 3, and the shape keys' values by name."""
    armature, positions, weights = shots.find_armature(""), [], {}
    first, last = map(round, armature.animation_data.action.frame_range)
    for frame in frames or range(first, last + 1):
        bpy.context.scene.frame_set(frame)
        positions.append([armature.matrix_world @ armature.pose.bones[name].head for name in bone_names])
        for keys in bpy.data.shape_keys:
            for block in keys.key_blocks[1:]:
                weights.setdefault(block.name, {})[frame] = block.value
    return np.array(positions), {name: np.array(list(values.values())) for name, values in weights.items()}


def assert_stands_on_planted_feet(positions, idle_positions):
    """The joints are a hip and both ankles."""
    np.testing.assert_allclose(positions[[0, -1]], [idle_positions] * 2, atol=1e-3)
    assert np.linalg.norm(positions[:, 0] - idle_positions[0], axis=-1).max() > 0.005
    for ankle in (positions[:, 1], positions[:, 2]):
        is_lifted = ankle[:, 2] > ankle[0, 2] + 0.003
        assert ankle[:, 2].min() > ankle[0, 2] - 0.005 * BODY_HEIGHT_M
        for rows in np.split(np.arange(len(ankle)), np.flatnonzero(np.diff(is_lifted)) + 1):
            assert is_lifted[rows[0]] or np.linalg.norm(np.ptp(ankle[rows], axis=0)) < 0.005 * BODY_HEIGHT_M


def list_leg_joints(armature):
    left, right = mapping.get_bone_map(armature).legs
    return [left.thigh, left.foot, right.foot]


def read_joint_positions(armature, names):
    bpy.context.view_layer.update()
    return np.array([armature.matrix_world @ armature.pose.bones[name].head for name in names])


def test_clip_speaks_and_shifts_its_weight_in_every_format(actor, run_clips, tmp_path):
    names, posed_key = list_leg_joints(actor.rig), "browInnerUp"
    idle_positions = read_joint_positions(actor.rig, names)
    for keys in bpy.data.shape_keys:
        if posed_key in keys.key_blocks:
            keys.key_blocks[posed_key].value = 0.5
    for mesh in actor.rig.children:
        mesh.modifiers.new("Triangulate", "TRIANGULATE")
    shots.save_blend_copy(tmp_path / "hero.blend")
    run_clips([f"line.{suffix}" for suffix in ("blend", "glb", "fbx", "bvh")], "--tail", "1.5")
    shots.open_blend_file(tmp_path / "line.blend")
    expected_positions, expected_weights = sample_clip(names)
    assert_stands_on_planted_feet(expected_positions, idle_positions)
    assert set(expected_weights.pop(posed_key)) == {0.5}
    assert max(np.ptp(values) for name, values in expected_weights.items() if name.startswith(("jaw", "viseme"))) > 0.2
    assert max(abs(values[[0, -1]]).max() for values in expected_weights.values()) < 1e-6

    importers = {"glb": bpy.ops.import_scene.gltf, "fbx": bpy.ops.import_scene.fbx, "bvh": bpy.ops.import_anim.bvh}
    for suffix, importer in importers.items():
        bpy.ops.wm.read_homefile(use_empty=True)
        bpy.context.scene.render.fps = 30
        importer(filepath=str(tmp_path / f"line.{suffix}"))
        positions, weights = sample_clip(names)
        np.testing.assert_allclose(positions, expected_positions, atol=2e-3, err_msg=suffix)
        for name, values in expected_weights.items() if suffix != "bvh" else ():
            np.testing.assert_allclose(weights[name], values, atol=0.01, err_msg=f"{suffix} {name}")


def test_playing_a_clip_changes_no_input_and_editing_its_face_protects_it(actor, run_clips, tmp_path):
    names = list_leg_joints(actor.rig)
    idle_positions = read_joint_positions(actor.rig, names)
    shots.save_blend_copy(tmp_path / "hero.blend")
    run_clips(["line.blend"], "--tail", "1.5")
    shots.open_blend_file(tmp_path / "line.blend")
    bpy.context.scene.frame_set(25)
    bpy.ops.wm.save_mainfile()
    assert run_clips(["line.blend"], "--tail", "1.5")[0]["status"] == "skipped"
    [row] = run_clips(["line.blend"], "--tail", "1.5", "--seed", "1")
    assert (row["status"], row["message"]) == ("made", "")
    shots.open_blend_file(tmp_path / "line.blend")
    positions, weights = sample_clip(names)
    assert_stands_on_planted_feet(positions, idle_positions)
    assert max(map(np.ptp, weights.values())) > 0.2
    [face_channels, *_] = compat.list_action_slots_by_data_block(bpy.data.actions["line"]).values()
    compat.get_fcurves(*face_channels)[0].keyframe_points[0].co.y = 0.5
    bpy.ops.wm.save_mainfile()
    assert run_clips(["line.blend"], "--regenerate")[0]["status"] == "kept"


@pytest.mark.parametrize(("angle_deg", "axis", "is_held"), [(5, "Y", False), (12, "X", True), (80, "X", True)])
def test_idle_stance_is_kept_or_held(angle_deg, axis, is_held, actor, run_clips, tmp_path):
    """Turning a thigh about its own axis turns the foot out, and about X lifts it."""
    names = list_leg_joints(actor.rig)
    thigh = actor.rig.pose.bones[names[0]]
    half_angle_rad = -math.radians(angle_deg) / 2
    thigh.rotation_quaternion.w = math.cos(half_angle_rad)
    setattr(thigh.rotation_quaternion, axis.lower(), math.sin(half_angle_rad))
    thigh.keyframe_insert("rotation_quaternion", frame=1)
    actor.action.name, idle_positions = "Idle", read_joint_positions(actor.rig, names)
    shots.save_blend_copy(tmp_path / "hero.blend")
    [row] = run_clips(["line.blend"], "--idle", "Idle", "--tail", "6", "--no-face")
    shots.open_blend_file(tmp_path / "line.blend")
    positions, _ = sample_clip(names)
    assert ("hips and legs" in row["message"]) == is_held
    if is_held:
        np.testing.assert_allclose(positions, [idle_positions] * len(positions), atol=1e-4)
    else:
        assert_stands_on_planted_feet(positions, idle_positions)


def test_exported_take_speaks(speaking_actor, tmp_path):
    bpy.context.view_layer.objects.active = speaking_actor.rig
    bpy.ops.cospeech.generate()
    speaking_actor.scene.frame_end, names = 60, list_leg_joints(speaking_actor.rig)
    bpy.ops.cospeech.export(filepath=str(tmp_path / "shot.glb"))
    expected_positions, expected_weights = sample_clip(names, range(1, 61))
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.context.scene.render.fps = 30
    bpy.ops.import_scene.gltf(filepath=str(tmp_path / "shot.glb"))
    positions, weights = sample_clip(names)
    np.testing.assert_allclose(positions, expected_positions, atol=2e-3)
    assert max(np.ptp(values) for name, values in weights.items() if name.startswith(("jaw", "viseme"))) > 0.2
    for name, values in expected_weights.items():
        np.testing.assert_allclose(weights[name], values, atol=0.01, err_msg=name)


def test_clip_of_a_control_rig_stands_on_planted_feet_and_moves_its_jaw(shared, run_clips, tmp_path):
    shutil.copy(shared / "cases/rigs/rigify_control_mpfb.blend", tmp_path / "hero.blend")
    shots.open_blend_file(tmp_path / "hero.blend")
    names = ["DEF-thigh.L", "DEF-foot.L", "DEF-foot.R"]
    idle_positions = read_joint_positions(shots.find_armature(""), names)
    assert run_clips(["line.glb"], "--tail", "1.5")[0]["message"] == ""
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.import_scene.gltf(filepath=str(tmp_path / "line.glb"))
    positions, _ = sample_clip([*names, "DEF-chin", "DEF-nose"])
    assert_stands_on_planted_feet(positions[:, :3], idle_positions)
    assert np.ptp(np.linalg.norm(positions[:, 3] - positions[:, 4], axis=-1)) > 0.003


def test_clip_points_at_an_object_of_its_file_and_is_remade_when_that_moves(actor, run_clips, tmp_path):
    lamp = bpy.data.objects.new("Desk Lamp", None)
    actor.scene.collection.objects.link(lamp)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "hero.blend"))
    words = [{"word": "There.", "start": 0.4, "end": 0.7}]
    segment = {"start": 0.4, "end": 0.7, "text": "[point Desk Lamp] There.", "words": words}
    (tmp_path / "line.json").write_text(json.dumps({"segments": [segment]}), "utf-16")
    for location in ((2, -2, 2), (-2, -1, 1)):
        bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "hero.blend"))
        bpy.data.objects["Desk Lamp"].location = location
        bpy.ops.wm.save_mainfile()
        assert [row["status"] for row in run_clips(["clip.blend"])] == ["made"]
        bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "clip.blend"))
        probe = AimProbe(actor.rig, mapping.get_bone_map(actor.rig))
        for frame in (28, 39):
            bpy.context.scene.frame_set(frame)
            assert probe.measure_finger_error_deg(location) < 5
