"""Automatic bone mapping of real rigs, and the corrections and presets that an armature stores."""

import json
import subprocess
import sys
from dataclasses import replace
from operator import attrgetter

import bpy
import numpy as np
import pytest
from cospeech.blender_addon.demo.mannequin import add_mannequin
from cospeech.blender_addon.rig import mapping
from cospeech.blender_addon.rig.armature import read_rest_rig_from_armature
from cospeech.core.errors import CospeechError
from cospeech.retarget.mapping.automatic import map_bones_to_humanoid_roles
from cospeech.retarget.mapping.roles import LEG_PARTS, ROLES, convert_bone_map_to_roles

LEFT_LEGS = {
    "biped_rocketbox.fbx": "Bip01 L Thigh,Bip01 L Calf,Bip01 L Foot,Bip01 L Toe0",
    "cesiumman.glb": "Node_7,Node_8,Node_9,Node_10",
    "cloudrig_sintel.blend": "Thigh.L,Knee.L,Foot.L,Toes.L",
    "daz_poser.bvh": "lThigh,lShin,lFoot,lToes",
    "godot_mannequiny.glb": "thigh.l,calf.l,foot.l,ball.l",
    "kaykit_mage.glb": "upperleg.l,lowerleg.l,foot.l,toes.l",
    "kenney.fbx": "LeftUpLeg,LeftLeg,LeftFoot,LeftToes",
    "makehuman_mpfb.blend": "upperleg01.L,lowerleg01.L,foot.L",
    "maya_humanik.fbx": "Character1_LeftUpLeg,Character1_LeftLeg,Character1_LeftFoot,Character1_LeftToeBase",
    "quaternius_female.glb": "thigh_l,calf_l,foot_l,ball_l",
    "rigify_control_mpfb.blend": "thigh_fk.L,shin_fk.L,foot_fk.L,toe_fk.L",
    "vrm0_cryptovoxels.vrm": "Left leg,Left knee,Left ankle,Left toe",
}
"""For each rig, its left leg's bones. The right leg must have as many."""


def find_mismatched_roles(roles, case):
    def convert_to_tuple(names):
        return (names,) if isinstance(names, str) else tuple(names or ())

    expected = case["roles"] | {
        f"{side}.{part}": names
        for side in ("left", "right")
        for part, names in (case["roles"][side] | case["roles"][side]["fingers"]).items()
    }
    acceptable = {
        role: map(convert_to_tuple, [expected.get(role), *case["also_acceptable"].get(role, ())]) for role in ROLES
    }
    left_leg = [*LEFT_LEGS[case["file"]].split(","), None]
    for part, name in zip(LEG_PARTS, left_leg, strict=False):
        acceptable[f"left.{part}"] = [convert_to_tuple(name)]
        if len(roles[f"right.{part}"]) == bool(name):
            acceptable[f"right.{part}"] = [roles[f"right.{part}"]]
        else:
            acceptable[f"right.{part}"] = []
    return {role: names for role, names in roles.items() if names not in acceptable[role]}


@pytest.mark.parametrize("filename", LEFT_LEGS)
def test_real_rigs_map_with_original_and_scrambled_bone_names(shared, create_actor, filename):
    directory = shared / "cases" / "rigs"
    case = next(
        case for case in json.loads((directory / "INDEX.json").read_bytes())["rigs"] if case["file"] == filename
    )
    attrgetter(case["importer"])(bpy.ops)(filepath=str(directory / filename))
    armature = bpy.data.objects[case["armature"]]
    bone_map = mapping.get_bone_map(armature)
    assert (find_mismatched_roles(convert_bone_map_to_roles(bone_map), case), bone_map.uncertain_roles) == ({}, ())
    if "control_rig" in case:
        return
    rig = read_rest_rig_from_armature(armature)
    rng = np.random.default_rng(0)
    for names in (
        [f"{number:x}" for number in rng.integers(2**40, size=len(rig.names))],
        rng.permutation(rig.names),
    ):
        original_names = dict(zip(map(str, names), rig.names, strict=True))
        roles = convert_bone_map_to_roles(map_bones_to_humanoid_roles(replace(rig, names=tuple(original_names))))
        assert (
            find_mismatched_roles({role: tuple(map(original_names.get, bones)) for role, bones in roles.items()}, case)
            == {}
        )


RIGIFY_SCRIPT = """
import bpy, addon_utils, json, os
from cospeech.blender_addon.rig.armature import read_rest_rig_from_armature
from cospeech.retarget.mapping import automatic, roles
addon_utils.enable("rigify", default_set=True)
bpy.ops.object.armature_human_metarig_add()
maps = [automatic.map_bones_to_humanoid_roles(read_rest_rig_from_armature(bpy.context.object))]
bpy.ops.pose.rigify_generate()
maps.append(automatic.map_bones_to_humanoid_roles(read_rest_rig_from_armature(bpy.context.object)))
open(os.environ["OUTPUT_PATH"], "w").write(json.dumps([roles.convert_bone_map_to_roles(bone_map) for bone_map in maps]))
os._exit(0)
"""


def test_rigify_human_maps_as_metarig_and_as_generated_rig(tmp_path, monkeypatch):
    """Runs in a subprocess, since bpy hangs at exit after Rigify has run."""
    monkeypatch.setenv("OUTPUT_PATH", str(tmp_path / "maps.json"))
    subprocess.run([sys.executable, "-c", RIGIFY_SCRIPT], check=True, capture_output=True)
    metarig, generated = json.loads((tmp_path / "maps.json").read_bytes())
    parts = ("hips", "spine", "neck", "head", "left.upper_arm", "right.hand")
    assert [" ".join(metarig[part]) for part in parts] == [
        *("spine", "spine.001 spine.002 spine.003", "spine.004 spine.005", "spine.006", "upper_arm.L", "hand.R")
    ]
    assert [" ".join(generated[part]) for part in parts] == [
        *("torso", "spine_fk.002 spine_fk.003", "neck", "head", "upper_arm_fk.L", "hand_fk.R")
    ]
    assert metarig["left.ring"] == generated["left.ring"] == ["f_ring.01.L", "f_ring.02.L", "f_ring.03.L"]


@pytest.fixture
def active_actor(actor):
    bpy.context.view_layer.objects.active = actor.rig
    return actor


def get_roles(armature):
    return mapping.get_armature_bone_role_mapping(armature).roles


def test_assigned_bone_is_removed_from_its_previous_role_and_persists(active_actor, tmp_path):
    *lower_spine, chest = get_roles(active_actor.rig)["spine"]
    bpy.ops.cospeech.choose_bone(role="neck", bone=chest)
    bpy.ops.cospeech.choose_bone(role="left.hand", bone="(None)")
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "shot.blend"))
    bone_map = mapping.get_bone_map(active_actor.rig)
    assert (bone_map.spine, bone_map.neck, bone_map.left.hand) == (tuple(lower_spine), (chest,), None)
    bpy.ops.cospeech.reset_mapping()
    assert mapping.get_bone_map(active_actor.rig).spine == (*lower_spine, chest)


def test_corrections_follow_bone_renames(active_actor):
    before = mapping.get_bone_map(active_actor.rig)
    bpy.ops.cospeech.swap_sides()
    active_actor.rig.data.bones[before.right.forearm].name = "前腕"
    active_actor.rig.data.bones[before.head].name = "Skull"
    bone_map = mapping.get_bone_map(active_actor.rig)
    assert (bone_map.left.upper_arm, bone_map.left.forearm, bone_map.head) == (before.right.upper_arm, "前腕", "Skull")


def test_correction_with_a_deleted_bone_is_uncertain_until_confirmed(active_actor):
    finger_bones = get_roles(active_actor.rig)["left.index"]
    mapping.assign_bones_to_roles(active_actor.rig, {"left.index": finger_bones})
    bpy.ops.object.mode_set(mode="EDIT")
    active_actor.rig.data.edit_bones.remove(active_actor.rig.data.edit_bones[finger_bones[-1]])
    bpy.ops.object.mode_set(mode="OBJECT")
    bone_map = mapping.get_bone_map(active_actor.rig)
    assert (bone_map.left.fingers["index"], bone_map.uncertain_roles) == (finger_bones[:-1], ("left.index",))
    bpy.ops.cospeech.confirm_bones(role="left.index")
    assert mapping.get_bone_map(active_actor.rig).uncertain_roles == ()


def test_corrections_persist_on_a_library_override(active_actor, tmp_path):
    name, before = active_actor.name, mapping.get_bone_map(active_actor.rig)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "library.blend"))
    bpy.ops.wm.read_homefile(use_empty=True)
    with bpy.data.libraries.load(str(tmp_path / "library.blend"), link=True) as (_, linked):
        linked.objects = [name]
    bpy.context.scene.collection.objects.link(linked.objects[0])
    with pytest.raises(CospeechError, match="Library Override"):
        mapping.swap_left_right_bone_mapping(linked.objects[0])
    override = linked.objects[0].override_hierarchy_create(
        bpy.context.scene, bpy.context.view_layer, do_fully_editable=True
    )
    mapping.swap_left_right_bone_mapping(override)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "shot.blend"))
    assert mapping.get_bone_map(bpy.data.objects[name, None]).left == before.right


def test_preset_applies_to_an_armature_with_another_namespace(active_actor, tmp_path):
    bpy.ops.cospeech.swap_sides()
    bpy.ops.cospeech.save_mapping(filepath=str(tmp_path / "preset"))
    other = bpy.context.view_layer.objects.active = add_mannequin(bpy.context.scene.collection)
    for bone in list(other.data.bones):
        bone.name = f"copy:{bone.name}"
    bpy.ops.cospeech.load_mapping(filepath=str(tmp_path / "preset.json"))
    assert get_roles(other) == {
        role: tuple(f"copy:{name}" for name in names) for role, names in get_roles(active_actor.rig).items()
    }


@pytest.mark.parametrize(
    ("preset", "message"),
    [
        ('{"format": 3}', "newer cospeech"),
        ("[1", "not valid JSON"),
        ("[]", "not a cospeech bone mapping"),
        ('{"format": 1, "bones": {"tail": []}}', "unknown role 'tail'"),
        ('{"format": 1, "bones": {"head": ["a", "b"]}}', "at most 1"),
        ('{"format": 1, "bones": {"head": "a", "neck": "a"}}', "twice"),
        ('{"format": 1, "bones": {"hips": "Bip01 Pelvis"}}', "for another rig"),
    ],
)
def test_invalid_preset_changes_nothing(active_actor, tmp_path, preset, message):
    bpy.ops.cospeech.swap_sides()
    before = get_roles(active_actor.rig)
    (tmp_path / "bad.json").write_text(preset)
    with pytest.raises(RuntimeError, match=message):
        bpy.ops.cospeech.load_mapping(filepath=str(tmp_path / "bad.json"))
    assert get_roles(active_actor.rig) == before


def test_newer_format_version_is_rejected(active_actor):
    active_actor.rig.cospeech_bones = '{"format": 3}'
    with pytest.raises(CospeechError, match="newer cospeech"):
        mapping.get_bone_map(active_actor.rig)


def test_non_humanoid_error_names_the_missing_roles(create_actor):
    bpy.ops.object.armature_add()
    with pytest.raises(CospeechError, match="no left and right arm"):
        mapping.get_bone_map(bpy.context.object)
    bpy.ops.cospeech.choose_bone(role="hips", bone="Bone")
    with pytest.raises(CospeechError, match="left upper arm, left forearm, right upper arm, right forearm"):
        mapping.get_bone_map(bpy.context.object)
