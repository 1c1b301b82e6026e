import re
from dataclasses import replace

import numpy as np
import pytest
from cospeech.core.errors import CospeechError
from cospeech.retarget.mapping.automatic import map_bones_to_humanoid_roles
from cospeech.retarget.mapping.roles import LEG_PARTS, convert_bone_map_to_roles
from cospeech.tests.retarget.mapping.rig_families import FAMILIES, RigBuilder, make_rigify_exported_family
from cospeech.tests.retarget.synthetic import compute_descendant_mask
from scipy.spatial.transform import Rotation


@pytest.fixture(params=FAMILIES)
def family(request):
    return FAMILIES[request.param]()


def map_nonempty_roles(rig, original=None):
    """Map `rig` and return the roles that have bones, with each bone named as in `original`."""
    original_names = dict(zip(rig.names, (original or rig).names, strict=True))
    return {
        role: tuple(map(original_names.get, names))
        for role, names in convert_bone_map_to_roles(map_bones_to_humanoid_roles(rig)).items()
        if names
    }


def anonymize_bones(rig, rng):
    return replace(rig, names=tuple(f"Bone.{index:03}" for index in rng.permutation(len(rig.names))))


def remove_mesh(rig):
    return replace(rig, skin_points=np.zeros((0, 3)), skin_bones=np.zeros(0, int))


def transform_rig(rig, matrix, bones=None, pivot=0.0):
    """Apply the 3 x 3 `matrix` about `pivot` to the bones in the mask `bones`, or to all."""
    bones = np.ones(len(rig.names), bool) if bones is None else bones

    def transform_points(points, mask):
        return np.where(mask[:, None], (points - pivot) @ matrix.T + pivot, points)

    rest = rig.rest.copy()
    rest[:, :3, 3] = transform_points(rig.heads, bones)
    skin_points = transform_points(rig.skin_points, bones[rig.skin_bones])
    return replace(rig, rest=rest, tails=transform_points(rig.tails, bones), skin_points=skin_points)


def rotate_subtree(rig, name, rotation_vector):
    bone, mask = rig.names.index(name), compute_descendant_mask(rig, name)
    return transform_rig(rig, Rotation.from_rotvec(rotation_vector).as_matrix(), mask, rig.heads[bone])


def randomize_rest_pose(rig, roles, rng):
    """Lower and bend each arm by a random amount, then randomize the facing, up axis and scale."""
    has_no_legs = rig.heads[:, 2].min() > 0.5
    for side, sign in (("left", 1), ("right", -1)):
        rig = rotate_subtree(rig, roles[f"{side}.forearm"][0], (0, 0, -sign * rng.uniform(0, 0.7)))
        rig = rotate_subtree(rig, roles[f"{side}.upper_arm"][0], (0, sign * rng.uniform(0, 1.3), 0))
    rotation = Rotation.random(random_state=rng).as_matrix()
    rig = transform_rig(rig, rotation * 10 ** rng.uniform(-2, 2), pivot=rng.normal(size=3))
    # Without legs, only an upright orientation in world space distinguishes a humanoid from a fish.
    return replace(rig, world=np.pad(rotation.T, (0, 1)) + np.diag([0, 0, 0, 1])) if has_no_legs else rig


def test_each_family_maps_with_and_without_a_mesh(family):
    rig = family.build_rig()
    assert map_nonempty_roles(rig) == family.roles
    assert map_nonempty_roles(remove_mesh(rig)) == family.roles


@pytest.mark.parametrize("seed", range(4))
def test_each_family_maps_without_names_in_any_pose_facing_and_unit(family, seed):
    rng, rig = np.random.default_rng(seed), family.build_rig()
    assert map_nonempty_roles(anonymize_bones(randomize_rest_pose(rig, family.roles, rng), rng), rig) == family.roles


def test_arms_are_found_with_neither_names_nor_a_mesh(family):
    rig = family.build_rig()
    actual_roles = map_nonempty_roles(remove_mesh(anonymize_bones(rig, np.random.default_rng(0))), rig)
    limb_roles = [role for role in family.roles if role.endswith(("hips", "arm", "hand", "thumb", "index", "pinky"))]
    assert [actual_roles.get(role) for role in limb_roles] == [family.roles[role] for role in limb_roles]


@pytest.mark.parametrize("seed", range(3))
def test_each_family_maps_with_shuffled_names(family, seed):
    rig = family.build_rig()
    shuffled = replace(rig, names=tuple(np.random.default_rng(seed).permutation(rig.names).tolist()))
    assert map_nonempty_roles(shuffled, rig) == family.roles


def test_exported_rig_maps_to_deform_bones_instead_of_mechanism_bones():
    family = make_rigify_exported_family("root", mechanism=True)
    rig = family.build_rig()
    assert map_nonempty_roles(remove_mesh(rig)) == family.roles
    assert map_nonempty_roles(anonymize_bones(rig, np.random.default_rng(0)), rig) == family.roles


def swap_name_parts(rig, *pairs):
    def rename_bone(name):
        for first, second in pairs:
            if first in name or second in name:
                return name.replace(first, second) if first in name else name.replace(second, first)
        return name

    return replace(rig, names=tuple(map(rename_bone, rig.names)))


@pytest.mark.parametrize(
    ("pairs", "uncertain_role"),
    [
        ([("Left", "Right")], "left.upper_arm"),
        ([("tForeArm", "tLeg"), ("tArm", "tUpLeg")], "right.forearm"),
        ([("Index", "Pinky")], "left.index"),
        ([("Thumb", "Pinky")], "left.thumb"),
        ([("tArm", "tShoulder")], "left.upper_arm"),
        ([("Neck", "Spine2")], None),
        ([("Hips", "Spine1")], None),
        ([("Neck", "Head")], None),
    ],
)
def test_geometry_overrides_swapped_names(pairs, uncertain_role):
    family = FAMILIES["mixamo"]()
    rig = family.build_rig()
    swapped = swap_name_parts(rig, *pairs)
    assert map_nonempty_roles(swapped, rig) == family.roles
    assert uncertain_role is None or uncertain_role in map_bones_to_humanoid_roles(swapped).uncertain_roles


@pytest.mark.parametrize("name", ["mixamo", "unreal", "daz", "mmd", "vroid", "rigify metarig", "rigify in pieces"])
def test_conventionally_named_rig_has_no_uncertain_roles(name):
    assert map_bones_to_humanoid_roles(FAMILIES[name]().build_rig()).uncertain_roles == ()


def test_names_take_precedence_in_a_degenerate_rest_pose():
    family = FAMILIES["mixamo"]()
    rig = family.build_rig()
    for name in ("mixamorig:LeftShoulder", "mixamorig:RightShoulder"):
        rig = rotate_subtree(rig, name, (0, np.pi / 2 * (-1 if "Left" in name else 1), 0))
    for name in ("mixamorig:LeftUpLeg", "mixamorig:RightUpLeg"):
        rig = rotate_subtree(rig, name, (np.pi, 0, 0))
    upper_body = {role: names for role, names in family.roles.items() if not role.endswith(LEG_PARTS)}
    assert map_nonempty_roles(remove_mesh(rig)) == upper_body


def add_control_bones(builder, make_control_name, roles):
    """Return the rig with non-deform duplicates of the bones of `roles`, in a separate hierarchy."""
    deform_count = len(builder.bones)
    for role in roles:
        for name in builder.roles[role]:
            parent, head = builder.bones[name]
            builder.bones[make_control_name(name)] = (
                make_control_name(parent) if parent and make_control_name(parent) in builder.bones else None,
                head,
            )
            builder.unskinned_bones.add(make_control_name(name))
        builder.roles[role] = tuple(map(make_control_name, builder.roles[role]))
    rig = builder.build_rig()
    return replace(rig, deforms=np.arange(len(rig.names)) < deform_count, constrained_bones=rig.names[:deform_count])


def format_auto_rig_pro_control_name(name):
    return "c_" + re.sub(r"_stretch|(?<=toes)_01|(?<=hand|foot)", "_fk", name)


def test_auto_rig_pro_maps_to_its_fk_controls():
    builder = FAMILIES["auto-rig pro"]()
    builder.roles = {role: names for role, names in builder.roles.items() if "twist" not in role}
    roles = [role for role, names in builder.roles.items() if not names[0].startswith("c_")]
    rig = add_control_bones(builder, format_auto_rig_pro_control_name, roles)
    assert builder.roles["left.forearm"] == ("c_forearm_fk.l",)
    assert map_nonempty_roles(rig) == builder.roles


def test_exported_controls_without_constraints_are_ignored():
    builder = FAMILIES["auto-rig pro"]()
    expected = dict(builder.roles)
    roles = [role for role, names in builder.roles.items() if not names[0].startswith("c_") and "twist" not in role]
    rig = add_control_bones(builder, format_auto_rig_pro_control_name, roles)
    assert map_nonempty_roles(replace(rig, deforms=np.ones(len(rig.names), bool), constrained_bones=())) == expected


def test_custom_control_rig_maps_to_its_fk_chain():
    builder = FAMILIES["no fingers"]()
    rig = add_control_bones(builder, "FK_{}".format, [role for role in builder.roles if "." in role])
    assert map_nonempty_roles(rig) == builder.roles


def test_error_names_the_missing_arm():
    builder = (
        RigBuilder().add_trunk("hips", ["spine"], ["neck"], "head").add_arms(None, "upper_arm.L", "forearm.L", "hand.L")
    )
    with pytest.raises(CospeechError, match="no right upper arm and no right forearm"):
        map_bones_to_humanoid_roles(builder.add_legs("thigh.{s}", "shin.{s}", "foot.{s}").build_rig())


def test_body_without_arms_is_rejected():
    builder = (
        RigBuilder()
        .add_trunk("hips", ["spine", "chest"], ["neck"], "head")
        .add_legs("thigh.{s}", "shin.{s}", "foot.{s}", "toe.{s}")
    )
    with pytest.raises(CospeechError, match=r"not a humanoid.*arms?"):
        map_bones_to_humanoid_roles(builder.build_rig())


@pytest.mark.parametrize("count", [1, 2, 12])
def test_single_chain_is_rejected(count):
    builder = RigBuilder().add_straight_chain("Bone", None, np.zeros(3), (0, 0, 1), count)
    builder.roles["head"] = ()
    with pytest.raises(CospeechError, match="no left and right arm"):
        map_bones_to_humanoid_roles(builder.build_rig())


def test_quadruped_with_forelegs_named_as_arms_is_rejected():
    builder = RigBuilder()
    builder.add_chain(["hips", "spine", "chest", "neck"], None, [(0, y, 0.6) for y in (0.3, 0.05, -0.2, -0.35)])
    builder.add_bone("head", "neck", (0, -0.48, 0.7), "head")
    builder.add_chain(["arm.{s}", "forearm.{s}", "hand.{s}"], "chest", [(0.1, -0.25, z) for z in (0.55, 0.3, 0.06)])
    builder.add_chain(["thigh.{s}", "shin.{s}", "foot.{s}"], "hips", [(0.1, 0.3, z) for z in (0.55, 0.3, 0.06)])
    with pytest.raises(CospeechError, match="no upright spine"):
        map_bones_to_humanoid_roles(builder.build_rig())


def test_random_armature_gives_a_valid_map_or_a_cospeech_error():
    rng = np.random.default_rng(0)
    name_suffixes = [
        "arm.L",
        "arm.R",
        "forearm.L",
        "forearm.R",
        "hand.L",
        "hand.R",
        "index.L",
        "thumb.L",
        "head",
        "neck",
        "hips",
    ]
    outcomes = set()
    for _ in range(150):
        builder = RigBuilder()
        builder.roles["head"] = ()
        for index in range(rng.integers(1, 14)):
            parent_candidates = [name for name in builder.bones if not name.startswith("R")]
            parent = (
                parent_candidates[-rng.integers(1, min(len(parent_candidates), 4) + 1)]
                if parent_candidates and rng.random() < 0.9
                else None
            )
            is_paired = rng.random() < 0.5 or (parent or "").startswith("L")
            parent = parent and parent.replace("L ", "{s} ") if is_paired else parent
            head = rng.integers(0, 3, 3) * (is_paired, 1, 1)
            builder.add_bone(f"{'{s} ' * is_paired}{index}_{rng.choice(name_suffixes)}", parent, head)
        try:
            names = [
                name
                for names in convert_bone_map_to_roles(map_bones_to_humanoid_roles(builder.build_rig())).values()
                for name in names
            ]
            assert len(names) == len(set(names))
            outcomes.add("mapped")
        except CospeechError:
            outcomes.add("rejected")
    assert outcomes == {"mapped", "rejected"}
