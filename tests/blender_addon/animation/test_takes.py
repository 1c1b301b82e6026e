"""Takes combined with the user's animation, measured on the evaluated pose."""

import bpy
import numpy as np
import pytest
from cospeech.blender_addon import compat
from cospeech.blender_addon.rig import mapping
from cospeech.blender_addon.rig.armature import read_posed_bone_direction_vectors
from cospeech.core.skeleton import ARM_VECTORS
from mathutils import Quaternion

TAKE_FRAMES, OUTSIDE_FRAMES = range(101, 191, 7), (1, 30, 80, 215, 260)
IDENTITY = (1, 0, 0, 0)


@pytest.fixture
def import_take(waving_motion_path):
    """Return a function that imports the waving motion as a take that starts on `frame`."""

    def import_at_frame(frame=101, **settings):
        bpy.context.scene.frame_start = frame
        assert bpy.ops.cospeech.import_motion(filepath=waving_motion_path, **settings) == {"FINISHED"}
        bpy.context.scene.frame_start = 1

    return import_at_frame


def key_walk_animation(actor, is_cyclic=False):
    """Key a leg, an arm and the chest, and return the action."""
    for frame, angle in ((1, 0.3), (21, -0.3), (41, 0.3)) if is_cyclic else ((1, 0.4), (150, -0.3), (260, 0.3)):
        for bone in ("thigh.L", "forearm.L", "chest"):
            actor.rotate_bone(bone, angle, frame)
    for fcurve in compat.get_fcurves(actor.action) if is_cyclic else ():
        fcurve.modifiers.new("CYCLES")
    return actor.action


def sample_standalone_take(actor, import_take, bone, frames=TAKE_FRAMES):
    """Return the rotations of `bone` in a take without other animation. The take is deleted again."""
    import_take()
    rotations = actor.sample_bone_rotations(bone, frames)
    bpy.ops.cospeech.delete_take()
    return rotations


def test_take_on_unanimated_rig_is_the_active_action_with_keys_grouped_by_bone(actor, import_take):
    import_take()
    assert actor.action == actor.takes[0].action
    assert not actor.rig.animation_data.nla_tracks
    assert len(bpy.data.actions) == 1
    assert all(f'["{fcurve.group.name}"]' in fcurve.data_path for fcurve in compat.get_fcurves(actor.action))
    assert actor.action.frame_range[0] == 101


@pytest.mark.parametrize("is_cyclic", [False, True])
def test_arms_replace_torso_adds_and_other_bones_keep_their_animation(
    actor, import_take, measure_max_angle_degrees, is_cyclic
):
    arm_rotations, lean_rotations = (
        sample_standalone_take(actor, import_take, "forearm.L"),
        sample_standalone_take(actor, import_take, "chest"),
    )
    user_action = key_walk_animation(actor, is_cyclic)
    keys, frames = actor.read_keyframes(user_action), [*TAKE_FRAMES, *OUTSIDE_FRAMES]
    before = {bone: actor.sample_bone_rotations(bone, frames) for bone in ("thigh.L", "forearm.L", "chest")}
    import_take()
    assert actor.read_keyframes(user_action) == keys
    assert measure_max_angle_degrees(actor.sample_bone_rotations("thigh.L", frames), before["thigh.L"]) < 0.1
    for bone in ("forearm.L", "chest"):
        assert (
            measure_max_angle_degrees(
                actor.sample_bone_rotations(bone, OUTSIDE_FRAMES), before[bone][len(TAKE_FRAMES) :]
            )
            < 0.1
        )
    assert measure_max_angle_degrees(actor.sample_bone_rotations("forearm.L", TAKE_FRAMES), arm_rotations) < 0.1
    expected = [
        Quaternion(base) @ Quaternion(offset) for base, offset in zip(before["chest"], lean_rotations, strict=False)
    ]
    assert measure_max_angle_degrees(lean_rotations, IDENTITY) > 1
    assert measure_max_angle_degrees(actor.sample_bone_rotations("chest", TAKE_FRAMES), expected) < 0.1


def test_easing_interpolates_directly_from_the_user_pose_to_the_take(actor, import_take, measure_max_angle_degrees):
    first_rotations = sample_standalone_take(actor, import_take, "forearm.L", [101])
    actor.rig.pose.bones["forearm.L"].rotation_quaternion = -first_rotations[
        0
    ]  # the same pose, as importers may write it
    actor.rig.pose.bones["forearm.L"].keyframe_insert("rotation_quaternion", frame=1)
    import_take(ease_s=1)
    assert measure_max_angle_degrees(first_rotations, IDENTITY) > 45
    assert measure_max_angle_degrees(actor.sample_bone_rotations("forearm.L", range(65, 102)), first_rotations) < 3


def test_easing_lasts_ease_s(actor, import_take, measure_max_angle_degrees):
    actor.rotate_bone("forearm.L", 0.0, 1)
    import_take(ease_s=1)
    eased_rotations = actor.sample_bone_rotations("forearm.L", range(70, 102))
    assert measure_max_angle_degrees(eased_rotations[:2], IDENTITY) < 0.1
    assert (
        measure_max_angle_degrees(eased_rotations[1:], eased_rotations[:-1])
        < measure_max_angle_degrees(eased_rotations[-1], IDENTITY) / 15
    )


def test_deleting_the_take_restores_the_scene(actor, import_take):
    key_walk_animation(actor)
    actor.rotate_bone("head", 0.3)
    actor.scene.frame_set(120)
    before = actor.capture_state()
    import_take()
    bpy.ops.cospeech.delete_take()
    assert actor.capture_state() == before


def test_unkeyed_seated_pose_is_preserved(actor, import_take, measure_max_angle_degrees):
    lean_rotations = sample_standalone_take(actor, import_take, "chest")
    actor.rotate_bone("chest", 0.5)
    actor.rotate_bone("thigh.L", 1.5)
    seated_rotations = {bone: actor.sample_bone_rotations(bone, [1])[0] for bone in ("chest", "thigh.L")}
    import_take()
    assert (
        measure_max_angle_degrees(actor.sample_bone_rotations("thigh.L", TAKE_FRAMES), seated_rotations["thigh.L"])
        < 0.1
    )
    assert (
        measure_max_angle_degrees(actor.sample_bone_rotations("chest", OUTSIDE_FRAMES), seated_rotations["chest"]) < 0.1
    )
    expected = [Quaternion(seated_rotations["chest"]) @ Quaternion(offset) for offset in lean_rotations]
    assert measure_max_angle_degrees(actor.sample_bone_rotations("chest", TAKE_FRAMES), expected) < 0.1


def test_user_tracks_are_unchanged(actor, import_take, measure_max_angle_degrees):
    user_action, animation = key_walk_animation(actor), actor.rig.animation_data
    compat.set_action_slot(animation.nla_tracks.new().strips.new("Walk", 11, user_action))
    animation.action = None
    before, leg_rotations = actor.capture_state(), actor.sample_bone_rotations("thigh.L", TAKE_FRAMES)
    actor.scene.frame_set(1)
    import_take()
    assert measure_max_angle_degrees(actor.sample_bone_rotations("thigh.L", TAKE_FRAMES), leg_rotations) < 0.1
    bpy.ops.cospeech.delete_take()
    assert actor.capture_state()[:4] == before[:4]


def test_switching_takes_restores_their_keys_and_settings(actor, import_take, measure_max_angle_degrees):
    import_take(seed=4)
    first_rotations, keys = actor.sample_bone_rotations("forearm.R", TAKE_FRAMES), actor.read_keyframes()
    import_take(seed=5, right_arm=False)
    assert measure_max_angle_degrees(actor.sample_bone_rotations("forearm.R", TAKE_FRAMES), IDENTITY) < 0.1
    actor.rig.cospeech.take_index = 0
    assert (actor.rig.cospeech.seed, actor.rig.cospeech.right_arm, actor.read_keyframes()) == (4, True, keys)
    assert measure_max_angle_degrees(actor.sample_bone_rotations("forearm.R", TAKE_FRAMES), first_rotations) < 0.1
    bpy.ops.cospeech.delete_take()
    assert [(take.name, take.is_playing) for take in actor.takes] == [("Take 2", True)]


def test_disjoint_takes_all_play_and_the_arms_hold_between_them(actor, import_take, measure_max_angle_degrees):
    import_take()
    arm_rotations, keys = actor.sample_bone_rotations("forearm.L", TAKE_FRAMES), actor.read_keyframes()
    held_rotations = actor.sample_bone_rotations("forearm.L", [1, 250, 500])
    import_take(301)
    for take_index in (1, 0):
        actor.rig.cospeech.take_index = take_index
        assert measure_max_angle_degrees(actor.sample_bone_rotations("forearm.L", TAKE_FRAMES), arm_rotations) < 0.1
        assert (
            measure_max_angle_degrees(actor.sample_bone_rotations("forearm.L", np.add(TAKE_FRAMES, 200)), arm_rotations)
            < 0.1
        )
        assert measure_max_angle_degrees(actor.sample_bone_rotations("forearm.L", [1, 250, 500]), held_rotations) < 0.1
    actor.rig.cospeech.take_index = 1
    bpy.ops.cospeech.delete_take()
    assert actor.read_keyframes() == keys
    assert not actor.rig.animation_data.nla_tracks


def test_influence_blends_with_the_lower_tracks(actor, import_take, measure_max_angle_degrees):
    actor.rotate_bone("forearm.L", 0.2, 1)
    base_rotation = actor.sample_bone_rotations("forearm.L", [1])[0]
    import_take()
    take_rotation = actor.sample_bone_rotations("forearm.L", [130])[0]
    actor.rig.cospeech.influence = 0.5
    assert (
        measure_max_angle_degrees(
            actor.sample_bone_rotations("forearm.L", [130]),
            Quaternion(base_rotation).slerp(Quaternion(take_rotation), 0.5),
        )
        < 2
    )
    actor.rig.cospeech.influence = 0
    assert measure_max_angle_degrees(actor.sample_bone_rotations("forearm.L", TAKE_FRAMES), base_rotation) < 0.1


@pytest.mark.parametrize(
    ("part", "bone"), [("left_arm", "forearm.L"), ("fingers", "index.01.R"), ("torso", "chest"), ("head", "head")]
)
def test_disabled_part_keeps_the_user_pose(actor, import_take, measure_max_angle_degrees, part, bone):
    actor.rotate_bone(bone, 0.7, 1)
    user_rotation = actor.sample_bone_rotations(bone, [1])[0]
    import_take(**{part: False})
    assert not any(f'"{bone}"' in path for path, _ in actor.read_keyframes())
    assert measure_max_angle_degrees(actor.sample_bone_rotations(bone, TAKE_FRAMES), user_rotation) < 0.1
    assert measure_max_angle_degrees(actor.sample_bone_rotations("forearm.R", TAKE_FRAMES), IDENTITY) > 45


@pytest.mark.parametrize(("bone", "frame"), [("forearm.L", 140), ("chest", 140), ("thigh.L", 140), ("forearm.L", 240)])
def test_pose_keyed_into_a_take_evaluates_as_posed(actor, import_take, measure_max_angle_degrees, bone, frame):
    user_action = key_walk_animation(actor)
    keys = actor.read_keyframes(user_action)
    import_take()
    actor.sample_bone_rotations(bone, [frame])
    actor.rotate_bone(bone, 0.9, frame)
    assert (
        measure_max_angle_degrees(actor.sample_bone_rotations(bone, [1, frame])[1], (np.cos(0.45), np.sin(0.45), 0, 0))
        < 0.1
    )
    assert actor.read_keyframes(user_action) == keys


def test_generating_in_tweak_mode_does_not_modify_the_tweaked_action(actor, import_take, measure_max_angle_degrees):
    user_action, animation = key_walk_animation(actor), actor.rig.animation_data
    keys, leg_rotations = actor.read_keyframes(user_action), actor.sample_bone_rotations("thigh.L", TAKE_FRAMES)
    import_take()
    track = next(track for track in animation.nla_tracks if track.strips[0].action == user_action)
    animation.nla_tracks.active, track.strips[0].select = track, True
    animation.use_tweak_mode = True
    assert animation.action == user_action
    import_take(seed=1)
    assert (actor.action, actor.read_keyframes(user_action)) == (actor.takes[1].action, keys)
    assert [strip.action for track in animation.nla_tracks for strip in track.strips].count(user_action) == 1
    assert measure_max_angle_degrees(actor.sample_bone_rotations("thigh.L", TAKE_FRAMES), leg_rotations) < 0.1


def test_pushed_down_take_stays_on_the_user_track(actor, import_take, measure_max_angle_degrees):
    import_take()
    arm_rotations, animation = actor.sample_bone_rotations("forearm.L", TAKE_FRAMES), actor.rig.animation_data
    track = animation.nla_tracks.new()
    compat.set_action_slot(track.strips.new("User", 101, actor.action))
    animation.action = None
    import_take(301)
    assert track in list(animation.nla_tracks)
    assert (
        measure_max_angle_degrees(
            actor.sample_bone_rotations("forearm.L", [*TAKE_FRAMES, *np.add(TAKE_FRAMES, 200)]),
            [*arm_rotations, *arm_rotations],
        )
        < 0.1
    )


def test_soloed_track_is_rejected(actor, import_take):
    track = actor.rig.animation_data_create().nla_tracks.new()
    track.strips.new("Walk", 1, key_walk_animation(actor))
    track.is_solo = True
    with pytest.raises(RuntimeError, match="soloed"):
        import_take()


@pytest.mark.parametrize("is_layered", [False, True])
def test_baked_action_reproduces_the_pose_without_the_nla(actor, import_take, measure_max_angle_degrees, is_layered):
    if is_layered:
        key_walk_animation(actor)
        import_take(301)
    import_take()
    frames = [*TAKE_FRAMES, 1, 95, 200, 250, 330]
    before = actor.sample_pose_vectors(frames), actor.sample_bone_rotations("thigh.L", frames[:-1])
    bpy.ops.cospeech.bake()
    actor.rig.animation_data.use_nla = False
    assert measure_max_angle_degrees(actor.sample_pose_vectors(frames), before[0]) < 0.1
    assert measure_max_angle_degrees(actor.sample_bone_rotations("thigh.L", frames[:-1]), before[1]) < 0.1
    actor.rig.animation_data.use_nla = True
    baked, actor.rig.cospeech.take_index = actor.action, len(actor.takes) - 1
    assert measure_max_angle_degrees(actor.sample_pose_vectors(TAKE_FRAMES), before[0][: len(TAKE_FRAMES)]) < 0.1
    assert baked.use_fake_user


def test_take_after_a_bake_replaces_only_the_overlapping_take(actor, import_take, measure_max_angle_degrees):
    import_take(301)
    import_take()
    frames = [*TAKE_FRAMES, 330]
    before = actor.sample_pose_vectors(frames)
    for _ in range(2):
        bpy.ops.cospeech.bake()
        import_take()
        assert measure_max_angle_degrees(actor.sample_pose_vectors(frames), before) < 0.5


def test_replacing_take_inherits_manual_keys(actor, import_take, measure_max_angle_degrees):
    import_take()
    actor.rotate_bone("thigh.L", 0.5, 120)
    before = actor.sample_bone_rotations("thigh.L", [120])
    import_take(301)
    import_take()
    assert any("thigh.L" in fcurve.data_path for fcurve in compat.get_fcurves(actor.action))
    assert measure_max_angle_degrees(actor.sample_bone_rotations("thigh.L", [120]), before) < 0.5


def test_takes_and_pins_persist_in_the_blend_file(actor, import_take, measure_max_angle_degrees, tmp_path):
    user_action = key_walk_animation(actor).name
    import_take(seed=3)
    import_take(seed=4, left_arm=False)
    bpy.ops.cospeech.pin_pose()
    before, pin = actor.sample_pose_vectors(TAKE_FRAMES), np.array(actor.rig.cospeech.pins[0].pose)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "shot.blend"))
    assert measure_max_angle_degrees(actor.sample_pose_vectors(TAKE_FRAMES), before) < 0.1
    assert np.array_equal(actor.rig.cospeech.pins[0].pose, pin)
    bpy.ops.cospeech.delete_take()
    assert actor.rig.cospeech.seed == 3
    bpy.ops.cospeech.delete_take()
    assert actor.action.name == user_action


def test_newer_format_version_is_rejected(actor, import_take):
    actor.rig.cospeech.format = 99
    with pytest.raises(RuntimeError, match="newer cospeech"):
        import_take()


def test_linked_character_requires_an_override_and_its_takes_persist(
    actor, import_take, measure_max_angle_degrees, tmp_path
):
    arm_rotations = sample_standalone_take(actor, import_take, "forearm.L")
    actor.rotate_bone("thigh.L", 0.5, 1)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "asset.blend"))
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.context.scene.render.fps = 30
    with bpy.data.libraries.load(str(tmp_path / "asset.blend"), link=True) as (_, linked):
        linked.objects = [actor.name]
    bpy.context.collection.objects.link(actor.rig)
    bpy.context.view_layer.objects.active = actor.rig
    with pytest.raises(RuntimeError, match="Library Override"):
        import_take()
    bpy.context.view_layer.objects.active = actor.rig.override_create(remap_local_usages=True)
    import_take(seed=3)
    import_take(301, seed=4)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "shot.blend"))
    assert (actor.rig.cospeech.seed, actor.takes.keys()) == (4, ["Take 1", "Take 2"])
    for take_index in (1, 0):
        assert (
            measure_max_angle_degrees(
                actor.sample_bone_rotations("forearm.L", [*TAKE_FRAMES, *np.add(TAKE_FRAMES, 200)]),
                [*arm_rotations, *arm_rotations],
            )
            < 0.1
        )
        assert measure_max_angle_degrees(actor.sample_bone_rotations("thigh.L", TAKE_FRAMES), IDENTITY) > 25
        actor.rig.cospeech.take_index = take_index


def test_duplicated_armature_has_independent_takes(actor, import_take):
    key_walk_animation(actor)
    import_take()
    keys, tracks = actor.read_keyframes(), len(actor.rig.animation_data.nla_tracks)
    bpy.ops.object.duplicate()
    duplicate = bpy.context.object
    import_take(seed=1)
    assert len(duplicate.animation_data.nla_tracks) == tracks
    for _ in range(2):
        bpy.ops.cospeech.delete_take()
    assert not duplicate.animation_data.nla_tracks
    assert (actor.read_keyframes(), len(actor.rig.animation_data.nla_tracks)) == (keys, tracks)


def test_bone_rename_propagates_to_all_takes(actor, import_take, measure_max_angle_degrees):
    key_walk_animation(actor)
    import_take()
    arm_rotations = actor.sample_bone_rotations("forearm.L", TAKE_FRAMES)
    import_take(seed=1)
    actor.rig.data.bones["forearm.L"].name = "lower_arm.L"
    for take_index in (1, 0):
        actor.rig.cospeech.take_index = take_index
        assert measure_max_angle_degrees(actor.sample_bone_rotations("lower_arm.L", TAKE_FRAMES), arm_rotations) < 0.1


def test_control_rig_ik_animation_plays_outside_the_take(create_actor, import_take, shared, measure_max_angle_degrees):
    bpy.ops.wm.open_mainfile(filepath=str(shared / "cases/rigs/rigify_control_mpfb.blend"))
    rig = next(obj for obj in bpy.data.objects if obj.pose and "hand_ik.L" in obj.pose.bones)
    bpy.context.view_layer.objects.active, bpy.context.scene.render.fps = rig, 30

    def sample_arm_vectors(frames):
        return read_posed_bone_direction_vectors(rig, mapping.get_bone_map(rig), frames)[:, ARM_VECTORS]

    import_take()
    take_vectors = sample_arm_vectors(TAKE_FRAMES)
    bpy.ops.cospeech.delete_take()
    rig.pose.bones["hand_ik.L"].location = (0.1, -0.1, 0.1)
    rig.pose.bones["hand_ik.L"].keyframe_insert("location", frame=1)
    user_vectors = sample_arm_vectors(OUTSIDE_FRAMES)
    import_take()
    assert measure_max_angle_degrees(sample_arm_vectors(OUTSIDE_FRAMES), user_vectors) < 0.1
    assert measure_max_angle_degrees(sample_arm_vectors(TAKE_FRAMES), take_vectors) < 0.5


def test_manually_removed_takes_do_not_resume(actor, import_take):
    import_take()
    bpy.data.actions.remove(actor.action)
    import_take(201)
    actor.rig.animation_data_clear()
    import_take(401)
    assert [(take.frames[0], take.is_playing) for take in actor.takes] == [(201, False), (401, True)]
    assert not actor.rig.animation_data.nla_tracks


def test_replacing_take_inherits_a_cyclic_walk(actor, import_take, measure_max_angle_degrees):
    import_take()
    for frame, angle in ((1, 0.3), (21, -0.3), (41, 0.3)):
        actor.rotate_bone("thigh.L", angle, frame)
    for fcurve in compat.get_fcurves(actor.action):
        if "thigh" in fcurve.data_path:
            fcurve.modifiers.new("CYCLES")
    leg_rotations = actor.sample_bone_rotations("thigh.L", TAKE_FRAMES)
    for frame in (101, 301):
        import_take(frame)
        assert measure_max_angle_degrees(actor.sample_bone_rotations("thigh.L", TAKE_FRAMES), leg_rotations) < 0.1
