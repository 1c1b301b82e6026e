"""Retargets facial motion in this process, and measures the evaluated meshes and bones."""

import json
from types import SimpleNamespace

import bpy
import cospeech
import numpy as np
import pytest
from cospeech.benchmarks.rigs import load_armature
from cospeech.blender_addon.rig import face_assignments
from cospeech.blender_addon.rig.armature import read_rest_rig_from_armature
from cospeech.blender_addon.rig.face import get_cached_face_channel_mapping, list_face_setup_warnings, read_face_rig
from cospeech.blender_addon.rig.face_shapes import get_shape_keys
from cospeech.blender_addon.rig.mapping import get_bone_map
from cospeech.blender_addon.ui import face_panel, widgets
from cospeech.core.errors import CospeechError
from cospeech.core.motion import Motion
from cospeech.core.skeleton import FPS, NEUTRAL_POSE
from cospeech.retarget.curves import Curves, KeyingOptions
from cospeech.retarget.face.builder import add_face_curves
from cospeech.tests.blender_addon.ui.test_main_panel import MockLayout
from cospeech.tests.retarget.face.synthetic_faces import make_babble, make_face_motion
from mathutils import Vector

LOOK_LEFT, LOOK_UP = "eyeLookOutLeft eyeLookInRight", "eyeLookUpLeft eyeLookUpRight"
BLINK = "eyeBlinkLeft eyeBlinkRight"


def pose_face(armature, channels=""):
    """Set the properties that a take would key for `channels` at weight 1, and return their curves."""
    rig = read_rest_rig_from_armature(armature)
    face = make_face_motion({channel: [1.0] for channel in ("viseme_sil", *channels.split())})
    face_rig = read_face_rig(armature, rig, get_bone_map(armature))
    curves = add_face_curves(Curves(0, 0, ()), face, face_rig, rig, KeyingOptions(start_frame=0))
    for curve in curves.curves:
        setattr(armature.pose.bones[curve.bone], curve.attribute, curve.values[0])
    for curve in curves.property_curves:
        obj, value = bpy.data.objects.get(curve.object_name, armature), float(curve.values[0, 0])
        if curve.data_path.startswith("key_blocks"):
            get_shape_keys(obj).path_resolve(curve.data_path.removesuffix(".value")).value = value
        else:
            obj[curve.data_path[2:-2]] = value
    armature.update_tag()
    bpy.context.view_layer.update()
    return curves


def get_head():
    return bpy.data.objects["Mannequin Head"]


def get_shape_value(name):
    return get_shape_keys(get_head()).evaluated_get(bpy.context.evaluated_depsgraph_get()).key_blocks[name].value


def measure_material_extent(material):
    """Return the minimum and the maximum corner of the head's evaluated faces that have `material`."""
    mesh = get_head().evaluated_get(bpy.context.evaluated_depsgraph_get()).data
    index = get_head().data.materials.find(f"Mannequin {material}")
    points = np.array(
        [mesh.vertices[i].co for face in mesh.polygons if face.material_index == index for i in face.vertices]
    )
    return np.array([points.min(0), points.max(0)])


def add_bones(armature, heads, parent="head"):
    """Add bones with arbitrary tails and rolls."""
    rng = np.random.default_rng(0)
    bpy.ops.object.mode_set(mode="EDIT")
    for name, head in heads.items():
        bone = armature.data.edit_bones.new(name)
        bone.head, bone.tail, bone.roll = head, head + rng.normal(0, 0.02, 3), rng.uniform(-3, 3)
        bone.parent = armature.data.edit_bones[parent]
    bpy.ops.object.mode_set(mode="OBJECT")


def transform_by_bone(armature, name, vector):
    """Apply the bone's change from rest to a direction, or with 4 components to a point."""
    bone = armature.pose.bones[name]
    matrix = bone.matrix @ bone.bone.matrix_local.inverted()
    return np.array((matrix if len(vector) == 4 else matrix.to_3x3()) @ Vector(vector))[:3]


def add_driver(shape, expression, **variables):
    driver = get_shape_keys(get_head()).key_blocks[shape].driver_add("value").driver
    driver.expression = expression
    for name, settings in variables.items():
        variable = driver.variables.new()
        variable.name, variable.type = name, "TRANSFORMS" if "bone_target" in settings else "SINGLE_PROP"
        for attribute, value in settings.items():
            setattr(variable.targets[0], attribute, value)


def draw_face_panel(monkeypatch):
    monkeypatch.setattr(widgets, "_estimate_panel_characters_per_line", lambda: 500)
    layout = MockLayout()
    face_panel.COSPEECH_PT_face.draw(SimpleNamespace(layout=layout), bpy.context)
    return layout.drawn_strings


def test_mannequin_closes_rounds_and_spreads_its_lips_looks_and_raises_its_brows(actor):
    sizes = {}
    for viseme in ("sil", "PP", "aa", "U", "I"):
        pose_face(actor.rig, f"viseme_{viseme}")
        sizes[viseme] = np.ptp(measure_material_extent("Mouth"), axis=0)[[0, 2]]
    assert sizes["PP"][1] < 0.002 < 0.02 < sizes["aa"][1]
    assert 2 * sizes["U"][0] < sizes["sil"][0] < 0.85 * sizes["I"][0]
    irises, brows = measure_material_extent("Iris"), measure_material_extent("Joint")
    pose_face(actor.rig, f"{LOOK_LEFT} browInnerUp browOuterUpLeft browOuterUpRight")
    assert (measure_material_extent("Iris") - irises)[:, 0].min() > 0.005
    assert (measure_material_extent("Joint") - brows)[:, 2].min() > 0.005


def test_character_without_a_face_has_no_face_rig(actor, monkeypatch):
    get_head().shape_key_clear()
    assert read_face_rig(actor.rig, read_rest_rig_from_armature(actor.rig), get_bone_map(actor.rig)) is None
    assert draw_face_panel(monkeypatch).count("Not found") == 4
    assert not list_face_setup_warnings(actor.rig, None)


@pytest.mark.parametrize("rotation_mode", ["QUATERNION", "ZXY", "AXIS_ANGLE"])
def test_jaw_and_eye_bones_turn_the_right_way_with_any_roll(actor, rotation_mode):
    get_head().shape_key_clear()
    add_bones(actor.rig, {"Jaw": (0, -0.01, 1.62), "lEye": (0.03, -0.07, 1.66), "rEye": (-0.03, -0.07, 1.66)})
    for bone in actor.rig.pose.bones:
        bone.rotation_mode = rotation_mode
    pose_face(actor.rig, f"viseme_aa {LOOK_LEFT}")
    assert transform_by_bone(actor.rig, "Jaw", (0, -1, 0)) == pytest.approx((0, -0.98, -0.19), abs=0.02)
    for eye in ("lEye", "rEye"):
        assert transform_by_bone(actor.rig, eye, (0, -1, 0)) == pytest.approx((0.5, -0.866, 0), abs=0.02)
    pose_face(actor.rig, f"viseme_PP {LOOK_UP}")
    assert transform_by_bone(actor.rig, "Jaw", (0, -1, 0)) == pytest.approx((0, -1, 0), abs=1e-3)
    assert transform_by_bone(actor.rig, "rEye", (0, -1, 0)) == pytest.approx((0, -0.866, 0.5), abs=0.02)


def test_constrained_jaw_and_eye_are_keyed_through_their_controls(actor):
    get_head().shape_key_clear()
    heads = {"jaw_ctrl": (0, 0, 1.62), "jaw": (0, 0, 1.62), "eye.L": (0.03, -0.07, 1.66), "Aim": (0.03, -0.6, 1.66)}
    add_bones(actor.rig, heads)
    bpy.ops.object.mode_set(mode="EDIT")
    actor.rig.data.edit_bones["eye.L"].tail = (0.03, -0.09, 1.66)
    actor.rig.data.edit_bones["jaw_ctrl"].use_deform = False
    bpy.ops.object.mode_set(mode="OBJECT")
    for bone, kind, target in (("jaw", "COPY_ROTATION", "jaw_ctrl"), ("eye.L", "DAMPED_TRACK", "Aim")):
        constraint = actor.rig.pose.bones[bone].constraints.new(kind)
        constraint.target, constraint.subtarget = actor.rig, target
    assert {curve.bone for curve in pose_face(actor.rig, f"viseme_aa {LOOK_UP}").curves} == {"jaw_ctrl", "Aim"}
    assert transform_by_bone(actor.rig, "jaw_ctrl", (0, -1, 0)) == pytest.approx((0, -0.98, -0.19), abs=0.02)
    assert transform_by_bone(actor.rig, "eye.L", (0, -1, 0)) == pytest.approx((0, -0.866, 0.5), abs=0.02)


def test_shapes_take_precedence_over_a_jaw_bone_and_over_eye_bones_that_move_nothing(actor):
    add_bones(actor.rig, {"Jaw": (0, -0.01, 1.62), "Eye.L": (0.03, -0.07, 1.66), "Eye.R": (-0.03, -0.07, 1.66)})
    assert not pose_face(actor.rig, f"viseme_aa {LOOK_LEFT}").curves


@pytest.mark.parametrize("shape_moves_chin", [False, True])
def test_character_creator_shapes_get_the_jaw_bone_only_if_they_leave_the_chin(actor, shape_moves_chin):
    add_bones(actor.rig, {"CC_Base_JawRoot": (0, -0.01, 1.62)})
    chin = [vertex.index for vertex in get_head().data.vertices if vertex.co.z < 1.57]
    get_head().vertex_groups.new(name="CC_Base_JawRoot").add(chin, 1, "REPLACE")
    names = {"aa" if shape_moves_chin else "SS": "Open", "PP": "Explosive", "U": "Tight_O", "I": "Wide"}
    for viseme, name in names.items():
        get_shape_keys(get_head()).key_blocks[f"viseme_{viseme}"].name = f"V_{name}"
    assert bool(pose_face(actor.rig, "viseme_aa").curves) != shape_moves_chin
    assert get_shape_value("V_Open") > 0.8


def test_driven_shapes_are_keyed_through_their_controls(actor):
    rig, keys = actor.rig, get_shape_keys(get_head())
    add_bones(rig, {"Slider": (0.2, 0, 1.7), "Dial": (0.3, 0, 1.7)})
    rig["lids"], rig["gain"] = 0.0, 0.5
    rig.id_properties_ui("gain").update(default=0.5)
    get_head().shape_key_add(name="Master", from_mix=False).value = 0
    slider = {"id": rig, "bone_target": "Slider", "transform_type": "LOC_Y", "transform_space": "LOCAL_SPACE"}
    add_driver("viseme_aa", "clamp(-y / 0.04)", y=slider)
    add_driver("viseme_PP", "clamp(y * 10)", y=slider)
    add_driver("viseme_O", "x * 2", x=slider | {"bone_target": "Dial", "transform_type": "ROT_X"})
    add_driver("viseme_U", "x", x={"id_type": "KEY", "id": keys, "data_path": 'key_blocks["Master"].value'})
    add_driver("viseme_E", "0.0")
    for shape in BLINK.split():
        add_driver(shape, "g * x / 50", g={"id": rig, "data_path": '["gain"]'}, x={"id": rig, "data_path": '["lids"]'})
    data_counts = len(bpy.data.scenes), len(bpy.data.objects)
    shapes = ("viseme_aa", "viseme_PP", "viseme_O", "viseme_U", "eyeBlinkRight")
    for channels in (*shapes[:4], BLINK, ""):
        curves = pose_face(rig, channels)
        assert list(map(get_shape_value, shapes)) == pytest.approx(
            [float(shape in channels) for shape in shapes], abs=0.01
        )
        assert rig["lids"] == pytest.approx(100 * (channels == BLINK), abs=0.1)
    assert not any("viseme_E" in curve.data_path or "viseme_aa" in curve.data_path for curve in curves.property_curves)
    assert (len(bpy.data.scenes), len(bpy.data.objects), rig["gain"]) == (*data_counts, 0.5)


def test_assigned_shape_is_shown_played_saved_and_reset(actor, monkeypatch, tmp_path):
    get_head().shape_key_add(name="Yawn", from_mix=False)
    bpy.ops.cospeech.choose_face_shape(channel="viseme_aa", shape="Yawn")
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "face.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "face.blend"))
    assert {"Oculus visemes", "Yawn", "viseme_PP", "cospeech.reset_face_channel"} <= set(draw_face_panel(monkeypatch))
    pose_face(actor.rig, "viseme_aa")
    assert (get_shape_value("Yawn"), get_shape_value("viseme_aa")) == (1, 0)
    get_shape_keys(get_head()).key_blocks["Yawn"].name = "Renamed"
    assert get_cached_face_channel_mapping(actor.rig).stale_channels == {"viseme_aa"}
    assert "is missing" in list_face_setup_warnings(actor.rig, None)[0]
    pose_face(actor.rig, "viseme_aa")
    assert get_shape_value("viseme_aa") == 1
    bpy.ops.cospeech.reset_face_channel(channel="viseme_aa")
    assert not actor.rig.cospeech_face


def test_assigned_pose_plays_on_its_viseme(actor):
    add_bones(actor.rig, {"Beak": (0, -0.05, 1.6)})
    beak = actor.rig.pose.bones["Beak"]
    bpy.ops.object.mode_set(mode="POSE")
    with bpy.context.temp_override(selected_pose_bones=[beak]):
        with pytest.raises(RuntimeError, match="No selected bone is moved"):
            bpy.ops.cospeech.assign_face_pose(channel="viseme_O")
        beak.location, beak.rotation_quaternion = (0, 0.01, 0.02), (0.8, 0, 0.6, 0)
        expected = np.array(beak.matrix_basis)
        bpy.ops.cospeech.assign_face_pose(channel="viseme_O")
    pose_face(actor.rig, "viseme_PP")
    assert np.allclose(beak.matrix_basis, np.eye(4))
    pose_face(actor.rig, "viseme_O")
    assert np.allclose(beak.matrix_basis, expected, atol=1e-5)


def test_unknown_channel_unknown_shape_and_newer_format_are_refused(actor):
    with pytest.raises(CospeechError, match="no face channel 'smile'"):
        face_assignments.assign_shape_keys_to_face_channel(actor.rig, "smile", [])
    with pytest.raises(CospeechError, match="shape key 'Missing'"):
        face_assignments.assign_shape_keys_to_face_channel(actor.rig, "viseme_O", ["Missing"])
    actor.rig.cospeech_face = json.dumps({"format": 2})
    with pytest.raises(CospeechError, match="newer cospeech"):
        face_assignments.clear_face_channel_assignment(actor.rig, "viseme_O")


def test_vrm_0_file_keeps_its_shape_key_names_if_the_add_on_is_enabled(create_actor, shared):
    bpy.ops.wm.read_factory_settings(use_empty=True)
    addons = bpy.context.preferences.addons
    entry = addons.new()
    entry.module = cospeech.__name__
    try:
        bpy.ops.import_scene.gltf(filepath=str(shared / "cases" / "faces" / "mint_visemes.vrm"))
    finally:
        addons.remove(entry)
    armature = next(obj for obj in bpy.data.objects if obj.type == "ARMATURE")
    active_curves = [curve for curve in pose_face(armature, "viseme_PP").property_curves if curve.values.any()]
    assert [curve.data_path for curve in active_curves] == ['key_blocks["blendShape1.vrc_v_pp"].value']


def test_names_that_the_gltf_importer_dropped_are_read_from_the_file(create_actor, shared, monkeypatch, tmp_path):
    path = shared / "cases" / "faces" / "mint_visemes.vrm"
    bpy.context.view_layer.objects.active = armature = load_armature(path)
    assert "cospeech.restore_shape_key_names" in draw_face_panel(monkeypatch)
    assert "have no names" in list_face_setup_warnings(armature, None)[0]
    (tmp_path / "empty.vrm").touch()
    with pytest.raises(RuntimeError, match="not a binary"):
        bpy.ops.cospeech.restore_shape_key_names(filepath=str(tmp_path / "empty.vrm"))
    bpy.ops.cospeech.restore_shape_key_names(filepath=str(path))
    active_curves = [curve for curve in pose_face(armature, "viseme_PP").property_curves if curve.values.any()]
    assert [curve.data_path for curve in active_curves] == ['key_blocks["blendShape1.vrc_v_pp"].value']


@pytest.mark.parametrize(
    ("file_name", "eye", "lid", "lower_lip", "corner"),
    [
        ("rigify_control_mpfb.blend", "DEF-eye.L", "DEF-lid.T.L.002", "DEF-lip.B.L", "lip_end.L.001"),
        ("cloudrig_sintel.blend", "DEF-Eye.L", "DEF-Eyelid_Upper4.L", "DEF-Lip_Lower3.L", "DEF-Lip_Upper1.L"),
        ("biped_rocketbox.fbx", "Bip01 LEye", "Bip01 LEyeBlinkTop", "Bip01 MBottomLip", "Bip01 LMouthCorner"),
    ],
)
def test_face_controls_of_real_rigs_move_their_bones(create_actor, shared, file_name, eye, lid, lower_lip, corner):
    armature = load_armature(shared / "cases" / "rigs" / file_name)
    if armature.animation_data:
        armature.animation_data.action = None

    def measure_pose(channels):
        assert not any(curve.bone.startswith(("DEF", "MCH", "ORG")) for curve in pose_face(armature, channels).curves)
        matrices = [armature.matrix_world @ armature.pose.bones[name].matrix for name in (lid, lower_lip, corner, eye)]
        return np.array([matrix.translation for matrix in matrices[:3]]), matrices[3].to_quaternion()

    rest, rest_eye = measure_pose("")
    assert (measure_pose(f"viseme_aa {BLINK}")[0] - rest)[:2, 2].max() < -0.009
    rounded, turned_eye = measure_pose(f"viseme_U {LOOK_LEFT}")
    assert (rounded - rest)[2, 0] < -0.005
    assert np.degrees((turned_eye @ rest_eye.inverted()).to_euler()) == pytest.approx((0, 0, 30), abs=4)


@pytest.mark.parametrize("has_shape_keys", [True, False])
def test_take_closes_the_evaluated_lips_on_every_closure_at_24_fps(actor, tmp_path, has_shape_keys):
    if not has_shape_keys:
        get_head().shape_key_clear()
        add_bones(actor.rig, {"Jaw": (0, -0.01, 1.62)})
    face, closure_times_s, _ = make_babble()
    Motion(np.tile(NEUTRAL_POSE, (6 * FPS, 1, 1)), face=face).save(tmp_path / "babble.npz")
    actor.scene.render.fps, actor.scene.frame_start, actor.rig.cospeech.tolerance = 24, 0, 0.1
    bpy.ops.cospeech.import_motion(filepath=str(tmp_path / "babble.npz"))
    gaps_m = []
    for frame in range(6 * 24 - 2):
        actor.scene.frame_set(frame)
        if has_shape_keys:
            gaps_m.append(np.ptp(measure_material_extent("Mouth")[:, 2]))
        else:
            jaw, head = (transform_by_bone(actor.rig, bone, (0, -0.1, 1.59, 1)) for bone in ("Jaw", "head"))
            gaps_m.append(np.linalg.norm(jaw - head))
    assert np.take(gaps_m, np.round(closure_times_s * 24).astype(int)).max() < 0.002
    assert np.median(gaps_m) > 0.012
    assert max(gaps_m[-16:]) < 0.004
