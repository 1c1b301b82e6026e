"""Maps the legs of a body candidate: by name where the named bones form two plausible legs, else by geometry."""

from itertools import product

import numpy as np

from ...core.types import Array
from .body import BodyCandidate
from .bone_tree import POSITION_TOLERANCE, BoneTree
from .names import find_bones_by_leg_name

_MAX_SEGMENT_RATIO = 2.5
_MIN_LEG_ALIGNMENT = 0.5
_MAX_TOE_COUNT = 2
"""A foot with more forward branches has separate toes, none of which bends the whole forefoot."""


def map_leg_bones(tree: BoneTree, names: tuple[str, ...], body: BodyCandidate, left_axis: Array) -> list[list[int]]:
    """Return the thigh, shin, foot and toe of the left and the right leg, as far as they exist. Empty without legs."""
    legs = [_find_leg_by_name(tree, names, body, side) for side in "LR"]
    if not all(legs) or set(legs[0]) & set(legs[1]):
        if not body.legs or body.leg_alignment < _MIN_LEG_ALIGNMENT:
            return []
        legs = [list(joints) for joints in body.legs.joints]
    legs.sort(key=lambda leg: -float(tree.heads[leg[0]] @ left_axis))
    forward = np.cross(left_axis, body.up)
    return [leg + (_find_toe(tree, leg[2], forward) if leg[2:] else []) for leg in legs]


def _find_leg_by_name(tree: BoneTree, names: tuple[str, ...], body: BodyCandidate, side: str) -> list[int]:
    """Return the first named thigh, shin and foot that form a leg, or an empty list.

    The foot may be parented to the root or to a control instead of the shin.
    """
    candidates = (
        [
            bone
            for bone in find_bones_by_leg_name(names, role)
            if bone in tree.children and tree.labels[bone].side == side
        ]
        for role in ("thigh", "shin", "foot")
    )
    arm_bones = {*body.arms.chains[0], *body.arms.chains[1]}
    for thigh, shin, foot in sorted(
        product(*candidates), key=lambda leg: not tree.find_bone_chain_from_ancestor(leg[2], leg[1])
    ):
        if tree.find_bone_chain_from_ancestor(shin, thigh):
            upper, lower = tree.compute_bone_distance(thigh, shin), tree.compute_bone_distance(shin, foot)
            height = float((tree.heads[thigh] - tree.heads[foot]) @ body.up)
            if (
                max(upper, lower) < _MAX_SEGMENT_RATIO * min(upper, lower)
                and height > max(_MIN_LEG_ALIGNMENT * (upper + lower), 0.2 * body.torso_height)
                and arm_bones.isdisjoint(
                    tree.find_bone_chain_from_ancestor(shin) + tree.find_bone_chain_from_ancestor(foot)
                )
                and not tree.is_bone_subtree_unskinned(thigh)
            ):
                return [thigh, shin, foot]
    return []


def _find_toe(tree: BoneTree, foot: int, forward: Array) -> list[int]:
    """Return the child of `foot` that lies furthest in front of the ankle, unless it is only a tip marker."""
    offsets = {
        child: float((tree.heads[child] - tree.heads[foot]) @ forward)
        for child in tree.children[foot]
        if tree.subtree_skin_counts[child] or not (tree.is_bone_subtree_unskinned(child) or tree.is_helper_bone(child))
    }
    toes = sorted((child for child in offsets if offsets[child] > POSITION_TOLERANCE), key=offsets.__getitem__)
    return toes[-1:] if len(toes) <= _MAX_TOE_COUNT else []
