"""The Export operator."""

import bpy
import numpy as np
import pytest

IMPORTERS = {".glb": "import_scene.gltf", ".fbx": "import_scene.fbx", ".bvh": "import_anim.bvh"}


def import_clip(path):
    """Import into an empty file, and return the armature and the frames of its animation."""
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.context.scene.render.fps = 30
    category, name = IMPORTERS[path.suffix].split(".")
    getattr(getattr(bpy.ops, category), name)(filepath=str(path))
    [armature] = (obj for obj in bpy.data.objects if obj.type == "ARMATURE")
    first, last = map(round, armature.animation_data.action.frame_range)
    return armature, range(first, last + 1)


def sample_joint_positions(armature, names, frames):
    positions = []
    for frame in frames:
        bpy.context.scene.frame_set(frame)
        positions.append([armature.matrix_world @ armature.pose.bones[name].head for name in names])
    return np.array(positions)


def test_export_writes_one_baked_clip_and_changes_nothing(create_actor, waving_motion_path, tmp_path):
    create_actor().rig.location.x = 2
    actor = create_actor()
    bpy.context.view_layer.objects.active = actor.rig
    actor.scene.frame_end = 20
    for _ in range(2):
        bpy.ops.cospeech.import_motion(filepath=waving_motion_path)
    actor.scene.frame_end, names = 20, [bone.name for bone in actor.rig.data.bones if bone.use_deform]
    expected = sample_joint_positions(actor.rig, names, range(1, 21))
    assert np.ptp(expected, axis=0).max() > 0.05
    bpy.ops.object.mode_set(mode="POSE")
    state = actor.capture_state()
    for suffix in IMPORTERS:
        assert bpy.ops.cospeech.export(filepath=str(tmp_path / f"shot{suffix}")) == {"FINISHED"}
    assert (actor.capture_state(), actor.rig.mode, bpy.data.filepath) == (state, "POSE", "")
    for suffix in IMPORTERS:
        armature, frames = import_clip(tmp_path / f"shot{suffix}")
        animated_owners = [data for data in (*bpy.data.objects, *bpy.data.shape_keys) if data.animation_data]
        assert len(bpy.data.actions) <= len(animated_owners)
        np.testing.assert_allclose(sample_joint_positions(armature, names, frames), expected, atol=2e-3, err_msg=suffix)


@pytest.mark.parametrize(("filename", "expected_message"), [("mocap.bvh", "overwrite"), ("shot.obj", "must end in")])
def test_export_refuses_a_file_of_the_user_and_an_unknown_format(filename, expected_message, actor, tmp_path):
    bpy.context.view_layer.objects.active = actor.rig
    (tmp_path / filename).write_text("user data")
    with pytest.raises(RuntimeError, match=expected_message):
        bpy.ops.cospeech.export(filepath=str(tmp_path / filename))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {filename: "user data"}
