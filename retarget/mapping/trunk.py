"""Maps the hips, spine, neck and head of a body candidate."""

from typing import NamedTuple

from .body import BodyCandidate
from .bone_tree import POSITION_TOLERANCE, BoneTree


class TrunkMapping(NamedTuple):
    """Bone indices, with chains from the hips outwards."""

    hips: int
    spine: list[int]
    neck: list[int]
    head: int | None
    uncertain_roles: list[str]


def map_trunk_bones(tree: BoneTree, body: BodyCandidate, has_tip_markers: bool) -> TrunkMapping:
    """Use plausible names, or else geometry. If the fingers have tip markers, the head is assumed to have one too."""
    chest = body.arms.common_ancestor
    named_hips = _find_hips_by_name(tree, body)
    hips = body.hips if named_hips is None else named_hips
    uncertain_roles = ["hips"] if named_hips is None and body.legs is None else []
    head = _find_head_by_name(tree, body)
    if head is None:
        head, is_certain = _find_head_by_geometry(tree, body, has_tip_markers)
        uncertain_roles += [] if is_certain else ["neck", "head"]
    spine = tree.find_bone_chain_from_ancestor(chest, hips)
    neck = [] if head is None else tree.find_bone_chain_from_ancestor(head, tree.find_common_ancestor(head, chest))[:-1]
    chain = spine + neck
    # Biped parents its clavicles to its neck, so their common ancestor lies above the shoulders.
    chest_elevation = float((tree.heads[chest] - body.arms.midpoints[0]) @ body.up) / body.torso_height
    neck_indices = [index for index, bone in enumerate(chain) if tree.labels[bone].role == "neck"]
    if neck_indices and neck_indices[0] >= len(spine) - (chest_elevation > -0.1):
        spine, neck = chain[: neck_indices[0]], chain[neck_indices[0] :]
    elif len(spine) > 1 and not neck and chest_elevation > 0.04:
        spine, neck = spine[:-1], spine[-1:]
    return TrunkMapping(hips, spine, neck, head, uncertain_roles + ([] if spine else ["spine"]))


def _find_hips_by_name(tree: BoneTree, body: BodyCandidate) -> int | None:
    """With legs, accept only a bone near the thighs: `body.hips`, its child, its parent or its grandparent."""
    bones = [
        bone
        for bone in tree.find_bone_chain_from_ancestor(body.arms.common_ancestor)[:-1]
        if tree.labels[bone].role == "hips"
    ]
    if body.legs:
        bones = [
            bone
            for bone in bones
            if abs((tree.heads[bone] - body.legs.midpoints[0]) @ body.up) < 0.4 * body.torso_height
            and len(tree.find_bone_chain_from_ancestor(bone, body.hips)) <= 1
            and len(tree.find_bone_chain_from_ancestor(body.hips, bone)) <= 2
        ]
    return bones[-1] if bones else None


def _find_head_by_name(tree: BoneTree, body: BodyCandidate) -> int | None:
    """Reject a bone named head that is off the neck's chain, in an arm, or an ancestor of a bone named neck."""
    for head in tree.find_bones_named_for_role("head"):
        path = tree.find_bone_chain_from_ancestor(head, body.arms.common_ancestor)
        is_in_arm = path[:1] in ([body.arms.chains[0][0]], [body.arms.chains[1][0]])
        precedes_neck = any(
            tree.find_bone_chain_from_ancestor(neck, head) for neck in tree.find_bones_named_for_role("neck")
        )
        if (head in body.head_chain or path) and not is_in_arm and not precedes_neck:
            return head
    return None


def _find_head_by_geometry(tree: BoneTree, body: BodyCandidate, has_tip_markers: bool) -> tuple[int | None, bool]:
    """Return the lowest bone of the head chain with evidence of being the skull, and whether there was evidence."""
    chain = [bone for bone in body.head_chain if not tree.is_helper_bone(bone)]
    child_counts = [sum(child not in tree.reattached_bones for child in tree.children[bone]) for bone in chain]
    length = 0.0
    for index, bone in enumerate(chain[:-1]):
        child, skin = chain[index + 1], tree.get_mesh_points_skinned_to_bones([bone])
        previous_length, length = length, float(tree.parent_distances[child])
        has_skull_skin = len(skin) and (
            tree.is_bone_subtree_unskinned(child) or (skin.mean(0) - tree.heads[child]) @ body.up > 0
        )
        has_face_bones = child_counts[index] > max(1 if index else 2, *child_counts[index + 1 :])
        has_face_root = index and length < POSITION_TOLERANCE and child_counts[index + 1] > 2
        is_long = previous_length > POSITION_TOLERANCE and length > max(1.3 * previous_length, 0.2 * body.torso_height)
        has_end_marker = has_tip_markers and index and not tree.children[child]
        if has_skull_skin or has_face_bones or has_face_root or is_long or has_end_marker:
            return bone, True
    if not chain:
        return None, False
    return chain[-1], bool(tree.skin_counts[chain[-1]] or child_counts[-1] > 1 or body.arms.is_named)
