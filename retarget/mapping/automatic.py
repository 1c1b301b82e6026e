"""Automatic bone mapping. Bone names give candidates; the skeleton's geometry validates and completes them."""

import numpy as np

from ...core.errors import CospeechError
from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ..rig import BoneMap, Rig
from .body import BodyCandidate, rank_humanoid_body_candidates, score_body_facing_direction
from .bone_tree import POSITION_TOLERANCE, BoneTree
from .controls import map_known_generator_rig_controls, replace_constrained_bones_with_fk
from .hands import HandMapping, map_hand_fingers
from .legs import map_leg_bones
from .names import BoneLabel, classify_bone_names
from .roles import ARM_JOINTS, LEG_PARTS, RoleTable, convert_roles_to_bone_map, format_bone_role_for_display
from .trunk import map_trunk_bones

_UNCERTAIN_COST = 16.0
"""Above this cost, the arms are marked as uncertain."""
_MAX_UNNAMED_COST = 32.0
"""Above this cost, a body is accepted only if its arms were found by name."""
_SIDE_NAME_WEIGHT = 1.5
"""The weight of left or right in a name. It exceeds that of each geometric cue except the feet."""


def map_bones_to_humanoid_roles(rig: Rig) -> BoneMap:
    """Assign roles to a humanoid's bones. For any other armature, raises `CospeechError` naming what is missing."""
    if not rig.names:
        raise _make_not_humanoid_error("it has no bones, so no hips, spine or arms")
    return map_known_generator_rig_controls(rig) or replace_constrained_bones_with_fk(
        rig, _map_deform_bones_to_roles(rig)
    )


def _map_deform_bones_to_roles(rig: Rig) -> BoneMap:
    labels = classify_bone_names(rig.names)
    tree = BoneTree(rig, labels)
    candidates = rank_humanoid_body_candidates(tree)
    has_arm_names = {"upper_arm", "forearm"} <= {label.role for label in labels}
    has_misleading_names = has_arm_names and not (candidates and candidates[0].arms.is_named)
    if has_misleading_names:
        # Names that misidentify the arms are trusted only for their sides.
        tree = BoneTree(rig, tuple(BoneLabel("", label.side) for label in labels))
        candidates = rank_humanoid_body_candidates(tree)
    body = _select_best_humanoid_candidate(rig, candidates, labels)
    hands = [_map_hand_bones_to_fingers(tree, body, arm_index, None) for arm_index in range(2)]
    trunk = map_trunk_bones(tree, body, all(hand.has_tip_markers for hand in hands))
    is_standing = body.leg_alignment > 0.5
    sides, uncertain_roles = _assign_arms_to_left_and_right(rig, tree, body, trunk.head, hands, is_standing)
    forward = body.forward * (1 if sides[0] == "left" else -1) if is_standing else None
    role_bones = {"hips": [trunk.hips], "spine": trunk.spine, "neck": trunk.neck}
    role_bones["head"] = [] if trunk.head is None else [trunk.head]
    arm_bones = body.arms.chains[0] + body.arms.chains[1]
    is_ambiguous = any(
        other.cost < body.cost + 1.5 and other.arms.joints[0][0] not in arm_bones for other in candidates
    )
    for arm_index, side in enumerate(sides):
        parts, uncertain_parts = _map_arm_bones_to_roles(tree, body, arm_index, forward)
        if has_misleading_names or is_ambiguous or body.cost > _UNCERTAIN_COST:
            uncertain_parts += ["upper_arm", "forearm", "hand"]
        role_bones |= {f"{side}.{part}": bones for part, bones in parts.items()}
        uncertain_roles += [f"{side}.{part}" for part in uncertain_parts]
    legs = map_leg_bones(tree, rig.names, body, body.arms.lateral_axis * (1 if sides[0] == "left" else -1))
    if {bone for bones in role_bones.values() for bone in bones}.isdisjoint(bone for leg in legs for bone in leg):
        for side, leg in zip(("left", "right"), legs, strict=False):
            role_bones |= {f"{side}.{part}": [bone] for part, bone in zip(LEG_PARTS, leg, strict=False)}
    roles: RoleTable = {role: tuple(rig.names[bone] for bone in bones) for role, bones in role_bones.items()}
    return convert_roles_to_bone_map(roles, trunk.uncertain_roles + uncertain_roles)


def _select_best_humanoid_candidate(
    rig: Rig, candidates: list[BodyCandidate], labels: tuple[BoneLabel, ...]
) -> BodyCandidate:
    """Return the best of `candidates`, or raise `CospeechError` if it is not a plausible humanoid."""
    if not candidates or (candidates[0].cost > _MAX_UNNAMED_COST and not candidates[0].arms.is_named):
        required = [(side, role) for side in ("left", "right") for role in ("upper_arm", "forearm")]
        missing = [
            f"{side} {format_bone_role_for_display(role)}"
            for side, role in required
            if (role, side[0].upper()) not in labels
        ]
        if 0 < len(missing) < len(required):
            raise _make_not_humanoid_error(f"it has no {' and no '.join(missing)}")
        raise _make_not_humanoid_error(
            "it has no left and right arm, each with an upper arm and a forearm, on a spine with hips"
        )
    body = candidates[0]
    is_upright = normalize_vectors(rig.world[:3, :3] @ body.up)[2] > 0.7
    if body.legs and abs(body.leg_alignment) < 0.6:
        arm_direction, leg_direction = (
            normalize_vectors(limbs.midpoints[2] - limbs.midpoints[0]) for limbs in (body.arms, body.legs)
        )
        if not is_upright or (arm_direction @ leg_direction > 0.8 and body.arms.length > 0.7 * body.legs.length):
            raise _make_not_humanoid_error("it stands like an animal, with no upright spine and no free arms")
    if not body.arms.is_named:
        if not body.head_chain and not (body.legs and body.arms.has_fingers):
            raise _make_not_humanoid_error("it has no head above a pair of arms")
        if not is_upright and body.cost > (_UNCERTAIN_COST if body.arms.has_fingers else _UNCERTAIN_COST / 2):
            raise _make_not_humanoid_error("it has no upright spine between two legs and two arms")
    return body


def _make_not_humanoid_error(reason: str) -> CospeechError:
    return CospeechError(
        f"The armature is not a humanoid: {reason}. If it is one, choose its bones in the Bone Mapping panel."
    )


def _assign_arms_to_left_and_right(
    rig: Rig, tree: BoneTree, body: BodyCandidate, head: int | None, hands: list[HandMapping], is_standing: bool
) -> tuple[tuple[str, str], list[str]]:
    """Return the side of each arm, and the roles to mark if the evidence is weak or contradicts the names."""
    first, second = ({"L": 1, "R": -1, "": 0}[tree.labels[joints[0]].side] for joints in body.arms.joints)
    name_score, geometry_score = _SIDE_NAME_WEIGHT * (first - second) / 2, 0.0
    if is_standing or not name_score:
        geometry_score = score_body_facing_direction(tree, body, head, [hand.thumb_offset for hand in hands])
    # The last term is a prior: characters usually face -Y.
    score = name_score + geometry_score - 0.3 * float(normalize_vectors(rig.world[:3, :3] @ body.forward)[1])
    is_uncertain = abs(score) < 0.9 or score * name_score < 0
    sides = ("left", "right") if score >= 0 else ("right", "left")
    return sides, ["left.upper_arm", "right.upper_arm"] if is_uncertain else []


def _map_arm_bones_to_roles(
    tree: BoneTree, body: BodyCandidate, arm_index: int, forward: Array | None
) -> tuple[dict[str, list[int]], list[str]]:
    """Return the bones of each part of one arm, and the names of the uncertain parts."""
    chain, joints, points = body.arms.chains[arm_index], body.arms.joints[arm_index], body.arms.points[arm_index]
    clavicles = [
        bone
        for bone in chain[: chain.index(joints[0])]
        if tree.compute_bone_distance(bone, joints[0]) > POSITION_TOLERANCE
    ]
    clavicles.sort(key=lambda bone: (tree.labels[bone].role != "shoulder", not tree.skin_counts[bone]))
    parts = dict[str, list[int]](zip(ARM_JOINTS, [clavicles[:1], *([joint] for joint in joints)], strict=False))
    hand = _map_hand_bones_to_fingers(tree, body, arm_index, forward)
    finger_bones = {
        bone for digit in hand.fingers.values() for bone in tree.find_bone_chain_from_ancestor(digit[-1], joints[-1])
    }
    parts["twist"] = [bone for bone in _find_twist_bones(tree, joints, points) if bone not in finger_bones]
    return parts | hand.fingers, [] if hand.is_certain else list(hand.fingers)


def _map_hand_bones_to_fingers(
    tree: BoneTree, body: BodyCandidate, arm_index: int, forward: Array | None
) -> HandMapping:
    joints = body.arms.joints[arm_index]
    if joints[2:] or body.arms.has_fingers:
        return map_hand_fingers(tree, joints[-1], body.arms.length, forward)
    return HandMapping({}, True, np.zeros(3))


def _find_twist_bones(tree: BoneTree, joints: tuple[int, ...], points: Array) -> list[int]:
    """Return the extra bones inside the arm's chain, and the branches named as twist bones or on a segment's axis."""
    in_chain = [bone for bone in tree.find_bone_chain_from_ancestor(joints[-1], joints[0]) if bone not in joints]
    hand_bones = [bone for wrist in joints[2:] for bone in tree.list_bone_and_descendants(wrist)]
    branches = [
        bone for bone in tree.list_bone_and_descendants(joints[0]) if bone not in (*joints, *in_chain, *hand_bones)
    ]

    def is_bone_on_arm_segment_axis(bone: int) -> bool:
        segments, offsets = np.diff(points, axis=0), tree.heads[bone] - points[:2]
        lengths = np.linalg.norm(segments, axis=1)
        fractions = (offsets * segments).sum(1) / np.maximum(lengths**2, 1e-12)
        distances = np.linalg.norm(offsets - fractions[:, None] * segments, axis=1)
        return bool(((fractions > 0.1) & (fractions < 0.9) & (distances < 0.04 * lengths)).any())

    twist_branches = [bone for bone in branches if tree.labels[bone].role == "twist"] or [
        bone for bone in branches if not tree.is_helper_bone(bone) and is_bone_on_arm_segment_axis(bone)
    ]
    twist_bones = {*in_chain, *twist_branches}
    return [bone for bone in tree.list_bone_and_descendants(joints[0]) if bone in twist_bones]
