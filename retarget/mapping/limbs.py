"""Finds pairs of limbs and their joints. Costs increase with the deviation from human proportions."""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from ...core.skeleton import normalize_vectors
from ...core.types import Array
from .bone_tree import POSITION_TOLERANCE, BoneTree

ChainPair = tuple[list[int], list[int]]
_MAX_CHAIN_LENGTH = 14
_MAX_PAIR_COUNT = 24
_SEGMENT_RATIO = 1.07
"""The typical length of a limb's upper segment relative to its lower one."""
# The typical distance between two limbs, relative to their length.
_ARM_WIDTH_RATIO = 0.64
_LEG_WIDTH_RATIO = 0.28


@dataclass(frozen=True, eq=False)
class LimbPair:
    """Two arms or two legs, in no particular order."""

    common_ancestor: int
    chains: ChainPair
    """The bones from below `common_ancestor` to the tips."""
    joints: tuple[tuple[int, ...], tuple[int, ...]]
    """The upper bone, the lower bone and, if there is one, the hand or foot."""
    points: Array
    """The shoulder, elbow and wrist positions, or those of a leg. Shape (limb, joint, 3)."""
    cost: float
    has_fingers: bool
    is_named: bool = False
    """Whether the bones were found by name instead of by geometry."""

    @property
    def midpoints(self) -> Array:
        """The mean of `points` over the two limbs, shape (joint, 3)."""
        return self.points.mean(0)

    @property
    def lateral_axis(self) -> Array:
        """The unit vector from the second limb to the first."""
        return normalize_vectors(self.points[0, 0] - self.points[1, 0])

    @property
    def length(self) -> float:
        """The mean length of a limb's two segments together."""
        return float(np.linalg.norm(np.diff(self.points, axis=1), axis=-1).sum()) / 2


def compute_log_ratio_deviation_cost(ratio: Array | float, expected: float, log_sigma: float) -> Array:
    """Return a robust squared deviation of `ratio` from `expected`, on a logarithmic scale."""
    return _compute_cauchy_loss(np.log(np.maximum(ratio, 1e-6) / expected) / log_sigma)


def _compute_cauchy_loss(deviation: Array) -> Array:
    """Quadratic near zero and logarithmic for outliers, which tolerates cartoon proportions."""
    return 5 * np.log1p(deviation**2 / 5)


def find_symmetric_bone_chain_pairs(tree: BoneTree) -> list[ChainPair]:
    """Return pairs of sibling chains with similar bone lengths, longest first.

    Lengths are compared instead of mirrored positions, because they are the same in any rest pose.
    """
    pairs: list[tuple[float, ChainPair]] = []
    for bone in tree.bones:
        starts = [child for child in tree.children[bone] if tree.subtree_lengths[child] > 0.06]
        paired: set[int] = set()
        for first, second in sorted(combinations(starts, 2), key=lambda pair: -_score_bone_symmetry(tree, *pair)):
            if paired.isdisjoint((first, second)) and _score_bone_symmetry(tree, first, second) > 0:
                chains = _trace_symmetric_bone_chains(tree, first, second)
                if len(chains[0]) > 1:
                    paired |= {first, second}
                    pairs.append((float(tree.parent_distances[chains[0]].sum()), chains))
    return [chains for length, chains in sorted(pairs, key=lambda pair: -pair[0])[:_MAX_PAIR_COUNT] if length > 0.08]


def _score_bone_symmetry(tree: BoneTree, first: int, second: int) -> float:
    """Higher for large subtrees of equal size. 0 if the bones' distances from their parents differ too much."""
    difference = abs(tree.parent_distances[first] - tree.parent_distances[second])
    if difference > 0.25 * tree.parent_distances[first] + 2 * POSITION_TOLERANCE:
        return 0.0
    shorter, longer = sorted((tree.subtree_lengths[first], tree.subtree_lengths[second]))
    is_auxiliary = tree.is_helper_bone(first) or (
        tree.is_bone_subtree_unskinned(first) and tree.is_bone_subtree_unskinned(second)
    )
    return (shorter + 1e-6) * (shorter + 1e-6) / (longer + 1e-6) * (0.2 if is_auxiliary else 1) / (1 + 50 * difference)


def _trace_symmetric_bone_chains(tree: BoneTree, first: int, second: int) -> ChainPair:
    chains = [first], [second]
    while len(chains[0]) < _MAX_CHAIN_LENGTH:
        children = ([child for child in tree.children[chain[-1]] if not _is_ik_pole(tree, child)] for chain in chains)
        best_pair = max(product(*children), key=lambda pair: _score_bone_symmetry(tree, *pair), default=None)
        if best_pair is None or not _score_bone_symmetry(tree, *best_pair):
            break
        for chain, bone in zip(chains, best_pair, strict=True):
            chain.append(bone)
    return chains


def _is_ik_pole(tree: BoneTree, bone: int) -> bool:
    """A pole has no skin and lies far to the side of its limb."""
    if not tree.is_bone_subtree_unskinned(bone) or tree.parent_distances[bone] < 0.1:
        return False
    joint = tree.parents[bone]
    limb_direction, pole_direction = normalize_vectors(np.diff(tree.heads[[tree.parents[joint], joint, bone]], axis=0))
    return bool(limb_direction @ pole_direction < 0.3)


def select_best_limb_joint_bones(tree: BoneTree, chains: ChainPair, as_arms: bool) -> LimbPair | None:
    """Select the three joints along `chains` that best fit arms, or else legs. Returns None if no choice is valid."""
    points = np.array([[*tree.heads[chain], tree.tails[chain[-1]]] for chain in chains])
    has_fingers = np.array([as_arms and _has_finger_chains(tree, bone) for bone in chains[0]] + [False])
    width_ratio = _ARM_WIDTH_RATIO if as_arms else _LEG_WIDTH_RATIO
    costs = _compute_limb_joint_triple_costs(tree, chains[0], points, has_fingers, width_ratio)
    if not np.isfinite(costs.min()):
        return None
    indices = [int(index) for index in np.unravel_index(costs.argmin(), costs.shape)]
    bone_count = 2 if indices[2] == len(chains[0]) or has_fingers[indices[1]] else 3
    first, second = (tuple(chain[index] for index in indices[:bone_count]) for chain in chains)
    ancestor, cost = tree.parents[chains[0][0]], float(costs.min())
    return LimbPair(ancestor, chains, (first, second), points[:, indices], cost, bool(has_fingers[indices].any()))


def _compute_limb_joint_triple_costs(
    tree: BoneTree, chain: list[int], points: Array, has_fingers: Array, width_ratio: float
) -> Array:
    """Return the cost of each (shoulder, elbow, wrist) triple of chain indices. The last index is the chain's tail."""
    count = len(chain)
    distances = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1).mean(0) + 1e-9
    arc_lengths = np.concatenate([[0], np.diagonal(distances, 1).cumsum()])
    shoulder, elbow, wrist = np.ogrid[: count + 1, : count + 1, : count + 1]
    upper, lower = distances[shoulder, elbow], distances[elbow, wrist]
    length = upper + lower
    is_distinct = np.diff(arc_lengths, prepend=-1) > POSITION_TOLERANCE
    # Only twist bones lie between the joints: they are few, collinear and unbranched.
    excess_length = (arc_lengths[wrist] - arc_lengths[shoulder]) / length - 1
    skip_costs = 0.8 * is_distinct + 1.5 * np.array([len(tree.children[bone]) > 1 for bone in chain] + [False])
    skipped_cost = skip_costs.cumsum()[wrist] - skip_costs.cumsum()[shoulder] - skip_costs[elbow] - skip_costs[wrist]
    hand_ratio = (arc_lengths[count - 1] - arc_lengths[wrist]).clip(0) / lower
    # Among coincident bones, prefer the first that has skin.
    tie_breakers = 0.1 * ~is_distinct - 0.2 * np.append(tree.skin_counts[chain] > 0, False)
    # Fingers branch from the hand or, if there is none, from the forearm.
    has_forearm_fingers = has_fingers[elbow] & (wrist == elbow + 1)
    has_earlier_fingers = has_fingers.cumsum()[wrist] - has_fingers[wrist] > 0
    cost = (
        _compute_limb_proportion_cost(
            upper, lower, np.linalg.norm(points[0] - points[1], axis=-1)[shoulder], width_ratio
        )
        + (excess_length / 0.03) ** 2
        + skipped_cost
        + 8 * (1 - distances[shoulder, wrist] / length)
        + _compute_cauchy_loss((arc_lengths[shoulder] / length - 0.9 * width_ratio).clip(0) / 0.1)
        + _compute_cauchy_loss((hand_ratio - 0.8).clip(0) / 0.4) * np.where(has_fingers[wrist], 0.5, 1)
        + 2.0 * (wrist == count)
        + 1.5 * (is_distinct.cumsum()[shoulder] - 2).clip(0)
        + np.where(has_forearm_fingers, -1.5, 8 * has_earlier_fingers - 4 * has_fingers[wrist])
        + (tie_breakers[shoulder] + tie_breakers[elbow] + tie_breakers[wrist])
        + 10 * tree.is_bone_subtree_unskinned(chain[0])
    )
    is_valid = (shoulder < elbow) & (elbow < wrist) & (upper > POSITION_TOLERANCE) & (lower > POSITION_TOLERANCE)
    return np.where(is_valid, cost, np.inf)


def _compute_limb_proportion_cost(upper: Array, lower: Array, width: Array | float, width_ratio: float) -> Array:
    """`upper` and `lower` are segment lengths, and `width` is the distance between the two limbs."""
    segment_cost = compute_log_ratio_deviation_cost(upper / lower, _SEGMENT_RATIO, 0.22)
    return segment_cost + compute_log_ratio_deviation_cost(width / (upper + lower), width_ratio, 0.45)


def _has_finger_chains(tree: BoneTree, bone: int) -> bool:
    """Whether short chains of similar size branch from `bone`, unlike a forearm's twist bones or sleeve."""
    lengths = sorted(
        (tree.subtree_lengths[child] for child in tree.children[bone] if tree.children[child]), reverse=True
    )
    return len(lengths) > 1 and lengths[0] < 0.3 and lengths[1] > 0.4 * lengths[0]


def find_arms_by_name(tree: BoneTree) -> LimbPair | None:
    """Return the named arms, left first, or None if the named bones do not form two arm chains."""
    left, right = (_find_arm_by_name(tree, side) for side in "LR")
    if not left or not right:
        return None
    ancestor = tree.find_common_ancestor(left[0], right[0])
    if ancestor in (left[0], right[0]):
        return None
    chains = (
        tree.find_bone_chain_from_ancestor(left[-1], ancestor),
        tree.find_bone_chain_from_ancestor(right[-1], ancestor),
    )
    points = np.array([[*tree.heads[list(arm)], tree.tails[arm[-1]]][:3] for arm in (left, right)])
    upper, lower = np.linalg.norm(np.diff(points, axis=1), axis=-1).mean(0) + 1e-9
    width = float(np.linalg.norm(points[0, 0] - points[1, 0]))
    has_fingers = _has_finger_chains(tree, left[-1])
    cost = _compute_limb_proportion_cost(upper, lower, width, _ARM_WIDTH_RATIO) - 4 * has_fingers
    return LimbPair(ancestor, chains, (left, right), points, float(cost), has_fingers, is_named=True)


def _find_arm_by_name(tree: BoneTree, side: str) -> tuple[int, ...]:
    def rank_candidate_bones_for_role(role: str, ancestor: int) -> list[int]:
        """Skinned bones come first, then those with larger subtrees."""
        bones = [
            bone
            for bone in tree.find_bones_named_for_role(role, side)
            if tree.find_bone_chain_from_ancestor(bone, ancestor)
        ]
        return sorted(
            bones,
            key=lambda bone: (
                tree.is_bone_subtree_unskinned(bone),
                tree.parent_distances[bone] - tree.subtree_lengths[bone],
            ),
        )

    for upper_arm in rank_candidate_bones_for_role("upper_arm", -1):
        for forearm in rank_candidate_bones_for_role("forearm", upper_arm):
            hand = rank_candidate_bones_for_role("hand", forearm)[:1] or _find_hand_bone_by_forearm_length(
                tree, upper_arm, forearm
            )
            return (upper_arm, forearm, *hand)
    return ()


def _find_hand_bone_by_forearm_length(tree: BoneTree, upper_arm: int, forearm: int) -> list[int]:
    """Return the first descendant about a forearm's length from the elbow, unless fingers branch before it."""
    bone, min_distance = forearm, 0.65 * tree.compute_bone_distance(forearm, upper_arm)
    while tree.children[bone] and not _has_finger_chains(tree, bone):
        bone = max(tree.children[bone], key=lambda child: tree.subtree_lengths[child])
        if not tree.labels[bone].role and tree.compute_bone_distance(bone, forearm) > min_distance:
            return [bone]
    return []
