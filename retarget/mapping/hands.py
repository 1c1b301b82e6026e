"""Maps the fingers of a hand. A *digit* is a chain of bone indices from the palm outwards."""

from typing import NamedTuple

import numpy as np

from ...core.skeleton import FINGERS, normalize_vectors
from ...core.types import Array
from .bone_tree import POSITION_TOLERANCE, BoneTree

_FINGERS_FROM_THUMB = ("thumb", "index", "middle", "ring", "pinky")
_FINGER_POSITION_TOLERANCE = POSITION_TOLERANCE / 4


class HandMapping(NamedTuple):
    """The digits of one hand, keyed by finger name."""

    fingers: dict[str, list[int]]
    is_certain: bool
    thumb_offset: Array
    """From the other fingers to the thumb; zero if either is missing."""
    has_tip_markers: bool = False
    """Whether every finger ends in a marker bone."""


def map_hand_fingers(tree: BoneTree, wrist: int, arm_length: float, forward: Array | None) -> HandMapping:
    """Identify the digits below `wrist` by name, checked against their geometry.

    `forward` orders the fingers of a hand without a thumb. None means a degenerate rest pose, where names decide.
    """
    named_digits, traced_digits = (
        _find_finger_chains_by_name(tree, wrist),
        _find_finger_chains_by_geometry(tree, wrist, arm_length),
    )
    if sum(len(digit) > 1 for digit in traced_digits) > len(named_digits):
        named_digits = {}
    digits = list(named_digits.values()) or traced_digits
    if not digits:
        return HandMapping({}, True, np.zeros(3))
    thumb, is_thumb_distinct = _identify_thumb(tree, wrist, digits)
    if named_digits and not (is_thumb_distinct and forward is not None and "thumb" in named_digits):
        thumb = named_digits.get("thumb")
    other_digits = _remove_metacarpals(tree, wrist, [digit for digit in digits if digit is not thumb])
    thumb_offset = np.zeros(3)
    if thumb and other_digits:
        knuckle_centre = np.mean([tree.heads[digit[0]] for digit in other_digits], 0)
        hand_direction = normalize_vectors(knuckle_centre - tree.heads[wrist])
        offset = tree.heads[thumb].mean(0) - knuckle_centre
        thumb_offset = offset - (offset @ hand_direction) * hand_direction
    roles = [role for role in _FINGERS_FROM_THUMB[1:] if role in named_digits or not named_digits]
    if forward is not None and (thumb or not named_digits):
        other_digits = _sort_fingers_across_palm(tree, other_digits, thumb_offset if thumb else forward)
    fingers = ({"thumb": thumb} if thumb else {}) | dict(zip(roles, other_digits, strict=False))
    matches_names = all(fingers[role][-1] == digit[-1] for role, digit in named_digits.items())
    is_certain = matches_names if named_digits else is_thumb_distinct and len(digits) == 5
    has_tip_markers = bool(other_digits) and all(len(digit) > 3 for digit in other_digits)
    return HandMapping(
        _remove_fingertip_marker_bones(tree, fingers, has_tip_markers), is_certain, thumb_offset, has_tip_markers
    )


def _find_finger_chains_by_name(tree: BoneTree, wrist: int) -> dict[str, list[int]]:
    """Return nothing if the names are inconsistent, so that one finger would pass through another's bones."""
    bones = tree.list_bone_and_descendants(wrist)[1:]
    digits: dict[str, list[int]] = {}
    for role in _FINGERS_FROM_THUMB:
        paths = [tree.find_bone_chain_from_ancestor(bone, wrist) for bone in bones if tree.labels[bone].role == role]
        if paths:
            path = max(paths, key=lambda path: sum(tree.labels[bone].role == role for bone in path))
            digit = path[[tree.labels[bone].role for bone in path].index(role) :]
            # The last joint often has an irregular name, such as index_tip.
            while len(digit) < 3 and len(children := tree.children[digit[-1]]) == 1 and tree.skin_counts[children[0]]:
                digit += children
            digits[role] = digit
    digit_bones = [bone for digit in digits.values() for bone in digit]
    has_overlap = len(set(digit_bones)) < len(digit_bones) or any(
        tree.find_bone_chain_from_ancestor(first[0], second[-1])
        for first in digits.values()
        for second in digits.values()
    )
    return {} if has_overlap else digits


def _trace_descendant_bone_chains(tree: BoneTree, bone: int, branch_depth: int) -> list[list[int]]:
    """Return the chains below `bone`. A branch within `branch_depth` levels is a finger; a deeper one, a corrective."""
    chains = [[bone]]
    for depth in range(branch_depth):
        chains = [
            chain + continuation
            for chain in chains
            for continuation in [
                [child] for child in _select_finger_child_bones(tree, chain[-1], True) if len(chain) > depth
            ]
            or [[]]
        ]
    for chain in chains:
        while children := _select_finger_child_bones(tree, chain[-1], False):
            chain += children
    return [chain[1:] for chain in chains if len(chain) > 1]


def _select_finger_child_bones(tree: BoneTree, bone: int, may_branch: bool) -> list[int]:
    """Return the children that continue a digit: all plausible fingers, or else only the largest subtree."""
    children = [child for child in tree.children[bone] if tree.labels[child].role not in ("helper", "twist")]
    if len(children) < 2:
        return children
    children.sort(
        key=lambda child: (
            0 if may_branch else -len(tree.list_bone_and_descendants(child)),
            -tree.subtree_lengths[child],
        )
    )
    if may_branch:
        chains = [child for child in children if tree.children[child]]
        chains = [
            child for child in chains if tree.subtree_lengths[child] > 0.3 * np.median(tree.subtree_lengths[chains])
        ]
        # Leaf bones count as fingers only if they are skinned and the hand has at most one chain.
        leaves = [child for child in children if not tree.children[child] and tree.skin_counts[child]]
        children = (chains if len(chains) > 1 else chains + leaves) or children[:1]
    return children if may_branch else children[:1]


def _find_finger_chains_by_geometry(tree: BoneTree, wrist: int, arm_length: float) -> list[list[int]]:
    chains = _trace_descendant_bone_chains(tree, wrist, 2)
    tip_distances = [tree.compute_bone_distance(chain[-1], wrist) for chain in chains]
    # A chain that extends much further than the others is a prop.
    max_distance = min(1.5 * arm_length, 1.8 * float(np.median(tip_distances or [0])))
    chains = [chain for chain, distance in zip(chains, tip_distances, strict=True) if distance <= max_distance]
    first_bones = [chain[0] for chain in chains]
    digits = [chain[1:] if first_bones.count(chain[0]) > 1 else chain for chain in chains]
    digits = [
        [bone for bone in digit if tree.compute_bone_distance(bone, wrist) > _FINGER_POSITION_TOLERANCE]
        for digit in digits
    ]
    # A chain beyond the first five, or a single short one, is a socket or a palm bone.
    digits = sorted(
        filter(None, digits), key=lambda digit: (-min(len(digit), 3), tree.is_bone_subtree_unskinned(digit[0]))
    )[:5]
    if len(digits) > 2 and len(digits[2]) > 2:
        digits = [digit for digit in digits if len(digit) > 2 or not tree.is_bone_subtree_unskinned(digit[0])]
    return [] if len(digits) == 1 and len(digits[0]) < 3 else digits


def _identify_thumb(tree: BoneTree, wrist: int, digits: list[list[int]]) -> tuple[list[int] | None, bool]:
    """Return the digit that is nearest the wrist and diverges most, and whether it is clearly distinct."""
    if len(digits) < 2:
        return None, False
    digit_joints = [tree.heads[digit] - tree.heads[wrist] for digit in digits]
    # The weights make the long fingers dominate.
    direction = normalize_vectors(np.sum([joints[-1] * np.linalg.norm(joints[-1]) ** 2 for joints in digit_joints], 0))
    extents = np.array([(joints[-3:] @ direction).mean() for joints in digit_joints])
    divergences = np.array(
        [1 - normalize_vectors(joints[-1] - joints[0] * (len(joints) > 1)) @ direction for joints in digit_joints]
    )
    scores = divergences - extents / max(extents.max(), 1e-9)
    second_best, best = np.argsort(scores)[-2:]
    is_distinct = bool(scores[best] - scores[second_best] > 0.15)
    return digits[best] if is_distinct or len(digits) == 5 else None, is_distinct


def _remove_metacarpals(tree: BoneTree, wrist: int, digits: list[list[int]]) -> list[list[int]]:
    """A metacarpal is longer than its distance from the wrist. A proximal phalanx is much shorter."""

    def has_metacarpal(digit: list[int]) -> bool:
        distances = [tree.compute_bone_distance(digit[0], other[0]) for other in digits]
        if len(digit) > 1 and sum(distance < _FINGER_POSITION_TOLERANCE for distance in distances) > 1:
            return True
        min_length = (0.9 if len(digit) > 3 else 1.6) * tree.compute_bone_distance(wrist, digit[0])
        return len(digit) > 2 and tree.compute_bone_distance(digit[0], digit[1]) > min_length

    return [digit[1:] if len(digit) > 4 or has_metacarpal(digit) else digit for digit in digits]


def _sort_fingers_across_palm(tree: BoneTree, digits: list[list[int]], direction: Array) -> list[list[int]]:
    """Sort along the knuckles' principal axis, starting at the end that `direction` points to."""
    if len(digits) < 2:
        return digits
    knuckles = tree.heads[[digit[0] for digit in digits]]
    _, singular_values, axes = np.linalg.svd(knuckles - knuckles.mean(0))
    if singular_values[0] < _FINGER_POSITION_TOLERANCE:
        return digits
    coordinates = knuckles @ axes[0] * np.sign(axes[0] @ direction)
    return [digits[index] for index in np.argsort(-coordinates, kind="stable")]


def _remove_fingertip_marker_bones(
    tree: BoneTree, fingers: dict[str, list[int]], has_tip_markers: bool
) -> dict[str, list[int]]:
    """Drop unskinned leaf bones if the rig uses them as markers, and keep at most three bones of each digit."""
    skin_counts = tree.skin_counts
    uses_markers = has_tip_markers or all(
        len(digit) > 1 and skin_counts[digit[-2]] and not skin_counts[digit[-1]] for digit in fingers.values()
    )

    def trim_finger_chain_to_phalanges(digit: list[int]) -> list[int]:
        has_marker = uses_markers and len(digit) > 1 and not tree.children[digit[-1]] and not skin_counts[digit[-1]]
        return digit[: min(len(digit) - has_marker, 3)]

    return {role: trim_finger_chain_to_phalanges(fingers[role]) for role in FINGERS if role in fingers}
