"""Converts a `BoneMap` to and from the flat role table that the panel shows and presets store.

Role names are stored in presets and .blend files, so they must not change.
"""

from collections.abc import Iterable

from ...core.errors import CospeechError
from ...core.skeleton import FINGERS
from ..rig import ArmMap, BoneMap, LegMap

RoleTable = dict[str, tuple[str, ...]]
"""Maps a role, such as `spine` or `left.hand`, to its bone names from the hips outwards."""

ARM_JOINTS = ("shoulder", "upper_arm", "forearm", "hand")
ARM_PARTS = (*ARM_JOINTS, "thumb", "index", "middle", "ring", "pinky", "twist")
LEG_PARTS = ("thigh", "shin", "foot", "toe")
ROLES = (
    *("hips", "spine", "neck", "head"),
    *(f"{side}.{part}" for parts in (ARM_PARTS, LEG_PARTS) for side in ("left", "right") for part in parts),
)
REQUIRED_ROLES = ("hips", "left.upper_arm", "left.forearm", "right.upper_arm", "right.forearm")


def format_bone_role_for_display(role: str) -> str:
    """Return `role` as words for a message: `left.upper_arm` becomes "left upper arm"."""
    return role.replace(".", " ").replace("_", " ")


def get_max_bone_count_for_role(role: str) -> int:
    """Return 1 for a joint, 3 for a finger, and 64 for the spine, the neck and twist bones."""
    part = role.rpartition(".")[2]
    return 1 if part in ("hips", "head", *ARM_JOINTS, *LEG_PARTS) else 3 if part in FINGERS else 64


def convert_bone_map_to_roles(bone_map: BoneMap) -> RoleTable:
    """Return an entry for each of `ROLES`, which is empty for a role without bones."""
    bones: dict[str, tuple[str | None, ...]] = {
        "hips": (bone_map.hips,),
        "spine": bone_map.spine,
        "neck": bone_map.neck,
        "head": (bone_map.head,),
    }
    for side, arm in (("left", bone_map.left), ("right", bone_map.right)):
        parts = {joint: (getattr(arm, joint),) for joint in ARM_JOINTS} | arm.fingers | {"twist": arm.twist}
        bones |= {f"{side}.{part}": names for part, names in parts.items()}
    for side, leg in zip(("left", "right"), bone_map.legs, strict=False):
        bones |= {f"{side}.{part}": (getattr(leg, part),) for part in LEG_PARTS}
    return {role: tuple(filter(None, bones.get(role, ()))) for role in ROLES}


def convert_roles_to_bone_map(roles: RoleTable, uncertain_roles: Iterable[str] = ()) -> BoneMap:
    """Raises `CospeechError` if one of `REQUIRED_ROLES` has no bone. Legs need both thighs and both shins."""
    if missing := [format_bone_role_for_display(role) for role in REQUIRED_ROLES if not roles.get(role)]:
        raise CospeechError(f"No bone is chosen for the {', '.join(missing)}. Choose in the Bone Mapping panel.")

    def get_optional_bone_for_role(role: str) -> str | None:
        return next(iter(roles.get(role, ())), None)

    def build_arm_bone_map(side: str) -> ArmMap:
        return ArmMap(
            upper_arm=roles[f"{side}.upper_arm"][0],
            forearm=roles[f"{side}.forearm"][0],
            shoulder=get_optional_bone_for_role(f"{side}.shoulder"),
            hand=get_optional_bone_for_role(f"{side}.hand"),
            fingers={finger: names for finger in FINGERS if (names := roles.get(f"{side}.{finger}"))},
            twist=roles.get(f"{side}.twist", ()),
        )

    legs = tuple(
        LegMap(thigh, shin, get_optional_bone_for_role(f"{side}.foot"), get_optional_bone_for_role(f"{side}.toe"))
        for side in ("left", "right")
        if (thigh := get_optional_bone_for_role(f"{side}.thigh"))
        and (shin := get_optional_bone_for_role(f"{side}.shin"))
    )
    uncertain = set(uncertain_roles)
    return BoneMap(
        hips=roles["hips"][0],
        spine=roles.get("spine", ()),
        neck=roles.get("neck", ()),
        head=get_optional_bone_for_role("head"),
        left=build_arm_bone_map("left"),
        right=build_arm_bone_map("right"),
        uncertain_roles=tuple(role for role in ROLES if role in uncertain),
        legs=legs if len(legs) == 2 else (),
    )
