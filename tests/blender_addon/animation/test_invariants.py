"""No operation costs the user any work. The engine is a stub, and the evaluated scene is measured."""

import bpy
import numpy as np
import pytest
from cospeech.blender_addon import compat, status
from cospeech.blender_addon.animation import draft, keyframes

run_generate_operator = bpy.ops.cospeech.generate


def sample_values(read_value, frames):
    values = []
    for frame in frames:
        bpy.context.scene.frame_set(frame)
        values.append(read_value())
    return values


def sample_shape_key(frames, name="jawOpen", mesh="Face"):
    return sample_values(lambda: bpy.data.objects[mesh].data.shape_keys.key_blocks[name].value, frames)


def move_voice(frame):
    strip = compat.get_strips(bpy.context.scene.sequence_editor)[0]
    setattr(strip, "content_start" if hasattr(strip, "content_start") else "frame_start", frame)


def test_keys_on_related_data_blocks_survive_deleting_the_take(minimal_actor):
    run_generate_operator()
    bone, face = minimal_actor.rig.data.bones["head"], bpy.data.objects["Face"]
    for frame, value in ((1, 0.25), (20, 0.75)):
        bone.bbone_curveinx = face.location.z = value
        bone.keyframe_insert("bbone_curveinx", frame=frame)
        face.keyframe_insert("location", frame=frame)
    minimal_actor.rig.cospeech.influence = 0.5
    bpy.ops.cospeech.delete_take()
    assert sample_values(lambda: (bone.bbone_curveinx, face.location.z), [1, 20]) == [(0.25, 0.25), (0.75, 0.75)]


def test_edit_survives_a_redo_stays_with_its_take_and_is_kept_on_deletion(minimal_actor):
    run_generate_operator()
    minimal_actor.rotate_bone("forearm.L", 2.0, 11)
    edited, neighbour = minimal_actor.sample_bone_rotations("forearm.L", [11, 19])
    run_generate_operator(seed=1, frame_start=3, frame_end=23)
    assert minimal_actor.sample_bone_rotations("forearm.L", [11])[0] == pytest.approx(edited, abs=1e-4)
    assert minimal_actor.sample_bone_rotations("forearm.L", [19])[0] != pytest.approx(neighbour, abs=1e-3)
    bpy.ops.cospeech.another_take()
    assert minimal_actor.sample_bone_rotations("forearm.L", [11])[0] != pytest.approx(edited, abs=0.1)
    bpy.ops.cospeech.delete_take()
    assert minimal_actor.sample_bone_rotations("forearm.L", [11])[0] == pytest.approx(edited, abs=1e-4)
    action_name = minimal_actor.action.name
    bpy.ops.cospeech.delete_take()
    assert bpy.data.actions[action_name].use_fake_user
    assert action_name in status.notes[0]


def test_overlapping_line_replaces_only_the_shared_frames(minimal_actor):
    minimal_actor.rotate_bone("chest", 0.3, 1)

    def sample_pose(frames):
        return np.array([minimal_actor.sample_bone_rotations(bone, frames) for bone in ("forearm.L", "chest")])

    move_voice(21)
    run_generate_operator(seed=1)
    second_line = sample_pose(range(25, 46))
    bpy.ops.cospeech.delete_take()
    move_voice(1)
    run_generate_operator(seed=0)
    first_line = sample_pose(range(1, 22))
    move_voice(21)
    run_generate_operator(seed=1)
    assert sample_pose(range(1, 22)) == pytest.approx(first_line, abs=1e-4)
    assert sample_pose(range(25, 46)) == pytest.approx(second_line, abs=1e-4)
    minimal_actor.rig.cospeech.take_index = 0
    assert sample_pose(range(1, 22)) == pytest.approx(first_line, abs=1e-4)
    assert sample_pose(range(25, 46)) == pytest.approx(second_line, abs=1e-4)


@pytest.mark.parametrize("frame", [21, 22])
def test_pose_keyed_in_a_crossfade_survives_the_next_operation(minimal_actor, frame):
    run_generate_operator(seed=0)
    move_voice(21)
    run_generate_operator(seed=1)
    minimal_actor.scene.frame_set(frame)
    minimal_actor.rotate_bone("forearm.L", 2.0, frame)
    minimal_actor.rig.cospeech.take_index = 1
    assert minimal_actor.sample_bone_rotations("forearm.L", [frame])[0, 1] == pytest.approx(np.sin(1), abs=1e-4)


@pytest.mark.parametrize("is_take_deleted", [False, True])
def test_key_on_a_channel_of_the_earlier_action_leaves_that_actions_keys(minimal_actor, is_take_deleted):
    rig = minimal_actor.rig

    def key_pose(frame, value):
        minimal_actor.scene.frame_set(frame)
        rig.location.x = value
        rig.keyframe_insert("location", frame=frame)
        minimal_actor.rotate_bone("forearm.L", value, frame)

    for frame, value in ((40, 0.2), (60, 0.4), (80, 0.3)):
        key_pose(frame, value)
    run_generate_operator()
    if is_take_deleted:
        minimal_actor.rotate_bone("foot.L", 0.5, 1)
        bpy.ops.cospeech.delete_take()
    for frame, value in ((50, 1.5), (60, 1.0)):
        key_pose(frame, value)
    frames, expected = [40, 50, 60, 80, 99], [0.2, 1.5, 1.0, 0.3, 0.3]
    assert sample_values(lambda: rig.location.x, frames) == pytest.approx(expected, abs=1e-4)
    assert 2 * np.arcsin(minimal_actor.sample_bone_rotations("forearm.L", frames)[:, 1]) == pytest.approx(
        expected, abs=1e-4
    )


def test_keys_can_be_inserted_while_the_take_has_no_influence(minimal_actor):
    rig = minimal_actor.rig
    run_generate_operator()
    take_rotations = minimal_actor.sample_bone_rotations("forearm.L", range(1, 26))
    rig.cospeech.influence, rig.location.x = 0, 3
    assert rig.keyframe_insert("location", frame=5)
    minimal_actor.scene.frame_set(13)
    minimal_actor.rotate_bone("forearm.L", 2.0, 13)
    assert minimal_actor.sample_bone_rotations("forearm.L", [1, 13])[1, 1] == pytest.approx(np.sin(1), abs=1e-4)
    assert rig.cospeech.take_index == 0
    rig.cospeech.influence = 1
    assert minimal_actor.sample_bone_rotations("forearm.L", range(1, 26)) == pytest.approx(take_rotations, abs=1e-4)
    assert rig.location.x == 3


def test_bake_keeps_a_cycle_on_a_channel_of_the_take_beyond_all_ranges(minimal_actor):
    bones, frames = ("forearm.L", "chest", "foot.L", "forearm.R"), [-305, -3, 12, 29, 33, 1003, 1008]
    minimal_actor.rotate_bone("forearm.R", 0.7)
    for frame, angle_rad in ((1, 0.3), (11, -0.3), (21, 0.3)):
        for bone in bones[:3]:
            minimal_actor.rotate_bone(bone, angle_rad, frame)
    for fcurve in compat.get_fcurves(minimal_actor.action):
        fcurve.modifiers.new("CYCLES")
    run_generate_operator()

    def sample_bones():
        return np.array([minimal_actor.sample_bone_rotations(bone, frames) for bone in bones])

    expected = sample_bones()
    bpy.ops.cospeech.bake()
    assert sample_bones() == pytest.approx(expected, abs=1e-4)
    minimal_actor.rig.cospeech.take_index = 0
    assert sample_bones() == pytest.approx(expected, abs=1e-4)


def test_switch_has_the_users_value_outside_the_take(minimal_actor, stub_engine):
    rig = minimal_actor.rig
    constraint = rig.pose.bones["foot.L"].constraints.new("LIMIT_ROTATION")
    constraint.influence, rig["ik"] = 0.75, 1
    stub_engine.switches = ((constraint.path_from_id("influence"), 0.0), ('["ik"]', 0.0))
    run_generate_operator()
    assert sample_values(lambda: (constraint.influence, rig["ik"]), [-9, 12, 40]) == [(0.75, 1), (0, 0), (0.75, 1)]


def test_shape_keys_follow_switching_influence_redo_bake_and_deletion(minimal_actor):
    frames = [-9, 1, 5, 13, 21, 40]
    run_generate_operator(seed=0)
    first = sample_shape_key(frames)
    assert first[0] == first[-1] == 0
    assert min(first[1:-1]) >= 0.2
    run_generate_operator(seed=1)
    assert sample_shape_key(frames) != first
    minimal_actor.rig.cospeech.take_index = 0
    minimal_actor.rig.cospeech.influence = 0.5
    assert sample_shape_key(frames) == pytest.approx(np.multiply(first, 0.5), abs=1e-5)
    bpy.ops.cospeech.bake()
    animation = bpy.data.objects["Face"].data.shape_keys.animation_data
    animation.use_nla = False
    assert sample_shape_key(frames) == pytest.approx(np.multiply(first, 0.5), abs=1e-5)
    animation.use_nla = True
    run_generate_operator(seed=2, frame_start=7, frame_end=19)
    assert np.isclose(sample_shape_key(frames), np.multiply(first, 0.5), atol=1e-4).tolist() == [1, 1, 1, 0, 1, 1]
    while minimal_actor.takes:
        minimal_actor.rig.cospeech.take_index = 0
        bpy.ops.cospeech.delete_take()
    assert (sample_shape_key(frames), animation.action, len(animation.nla_tracks)) == ([0] * 6, None, 0)


@pytest.mark.parametrize("blocking", ["set", "animated", "driven"])
def test_face_channel_of_the_user_is_left_alone(minimal_actor, blocking):
    block = bpy.data.objects["Face"].data.shape_keys.key_blocks["jawOpen"]
    block.value = 0.125
    if blocking == "animated":
        for frame, block.value in ((1, 0.0), (30, 0.125)):
            block.keyframe_insert("value", frame=frame)
    elif blocking == "driven":
        block.driver_add("value").driver.expression = "0"
    expected = sample_shape_key([1, 13, 25])
    run_generate_operator()
    assert sample_shape_key([1, 13, 25]) == expected
    assert any("Face channels" in note for note in status.notes)
    assert sample_values(lambda: minimal_actor.rig["blink"], [13])[0] >= 0.2


@pytest.mark.parametrize(
    ("bone", "angles_rad", "is_blocked"),
    [
        ("thigh.L", {None: 1.5}, True),
        ("thigh.L", {1: 0.1, 20: -0.1}, True),
        ("hips", {1: 0.1}, True),
        ("thigh.L", {None: 0.1}, False),
        ("forearm.L", {1: 0.0, 20: 1.0}, False),
    ],
    ids=["seated", "walking", "keyed", "imported", "arms"],
)
def test_lower_body_is_left_alone_if_the_user_posed_or_animated_it(minimal_actor, bone, angles_rad, is_blocked):
    for frame, angle_rad in angles_rad.items():
        minimal_actor.rotate_bone(bone, angle_rad, frame)
    minimal_actor.rig.location.x = 3
    for seed in (0, 1):  # the first take's own legs do not block the second
        run_generate_operator(seed=seed)
        assert (minimal_actor.sample_bone_rotations("thigh.R", [13])[0, 1] == 0) == is_blocked
        assert any("hips and legs" in note for note in status.notes) == is_blocked


def test_words_and_markers_move_with_the_keys(minimal_actor):
    minimal_actor.scene.timeline_markers.new("[shrug]", frame=20)
    run_generate_operator(markers=True)
    assert draft.read_timed_words_from_action(minimal_actor.action) == [("hello", 7, 13)]
    keyframes.shift_action_keyframes(minimal_actor.action, 10)
    minimal_actor.scene.frame_set(2)
    assert draft.read_timed_words_from_action(minimal_actor.action) == [("hello", 17, 23)]
    assert minimal_actor.scene.timeline_markers['shrug ""'].frame == 30


def test_requested_gesture_that_cannot_be_performed_is_reported(minimal_actor):
    for name, frame in (("[shrug]", 90), ("[shurg]", 5), ("Anne: [big]", 9), ("[no]", 20), ("[yes]", 20)):
        minimal_actor.scene.timeline_markers.new(name, frame=frame)
    run_generate_operator()
    notes = [note.split("'")[1] for note in status.notes if "not performed" in note]
    assert notes == ["[shrug]", "[shurg]", "Anne: [big]", "[no]"]


def test_override_with_takes_in_its_library_is_refused(minimal_actor, tmp_path):
    run_generate_operator()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "asset.blend"))
    bpy.ops.wm.read_homefile(use_empty=True)
    with bpy.data.libraries.load(str(tmp_path / "asset.blend"), link=True) as (_, linked):
        linked.objects = [minimal_actor.name]
    bpy.context.collection.objects.link(minimal_actor.rig)
    bpy.context.view_layer.objects.active = minimal_actor.rig.override_create(remap_local_usages=True)
    with pytest.raises(RuntimeError, match="takes in its library"):
        bpy.ops.cospeech.delete_take()
