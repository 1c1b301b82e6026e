"""Scores candidate assignments of limb pairs to arms and legs, and estimates which way the body faces."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...core.skeleton import normalize_vectors
from ...core.types import Array
from .bone_tree import POSITION_TOLERANCE, BoneTree
from .limbs import (
    LimbPair,
    compute_log_ratio_deviation_cost,
    find_arms_by_name,
    find_symmetric_bone_chain_pairs,
    select_best_limb_joint_bones,
)

_NAMED_ARMS_BONUS = 9.0
_MISSING_LEGS_COST = 12.0
_MISSING_HEAD_COST = 10.0
_MAX_CANDIDATE_COUNT = 5


@dataclass(frozen=True, eq=False)
class BodyCandidate:
    """One interpretation of the skeleton as a humanoid. A lower `cost` is more plausible."""

    arms: LimbPair
    legs: LimbPair | None
    hips: int
    up: Array
    torso_height: float
    """From the hips to the shoulders."""
    head_chain: list[int]
    """The chain that rises between the arms: the neck, the head, and any bones on top of the head."""
    cost: float

    @property
    def forward(self) -> Array:
        """The facing direction, assuming that the first arm is the left one."""
        return normalize_vectors(np.cross(self.arms.lateral_axis, self.up))

    @property
    def leg_alignment(self) -> float:
        """The cosine of the angle between the legs and the torso's down direction; 1 without legs."""
        return _compute_leg_vertical_alignment(self.legs, self.up) if self.legs else 1.0


def rank_humanoid_body_candidates(tree: BoneTree) -> list[BodyCandidate]:
    """Return a candidate for each limb pair that could be the arms, in order of increasing cost."""
    chain_pairs = find_symmetric_bone_chain_pairs(tree)
    arm_pairs, leg_pairs = (
        sorted(
            filter(None, (select_best_limb_joint_bones(tree, chains, as_arms) for chains in chain_pairs)),
            key=lambda pair: pair.cost - 25 * pair.length,
        )[:_MAX_CANDIDATE_COUNT]
        for as_arms in (True, False)
    )
    candidates = [
        min(
            (
                _build_humanoid_body_candidate(tree, arms, legs)
                for legs in [None, *leg_pairs]
                if legs is None or _are_arm_and_leg_pairs_compatible(tree, arms, legs)
            ),
            key=lambda body: body.cost,
        )
        for arms in filter(None, [find_arms_by_name(tree), *arm_pairs])
    ]
    return sorted(candidates, key=lambda body: body.cost)


def _are_arm_and_leg_pairs_compatible(tree: BoneTree, arms: LimbPair, legs: LimbPair) -> bool:
    is_disjoint = set(legs.chains[0] + legs.chains[1]).isdisjoint(
        tree.find_bone_chain_from_ancestor(arms.chains[0][-1])
    )
    # One bone may be the parent of both the arms and a pelvis, but the legs attach no deeper below the arms' parent.
    return is_disjoint and len(tree.find_bone_chain_from_ancestor(legs.common_ancestor, arms.common_ancestor)) < 2


def _build_humanoid_body_candidate(tree: BoneTree, arms: LimbPair, legs: LimbPair | None) -> BodyCandidate:
    shoulder_centre = arms.midpoints[0]
    hips = _find_hips_by_geometry(tree, arms, legs)
    torso = shoulder_centre - (legs.midpoints[0] if legs else tree.heads[hips])
    height, up = max(float(np.linalg.norm(torso)), 1e-6), normalize_vectors(torso)
    head_chain = _trace_neck_to_head_bone_chain(tree, arms, up, height)
    lateral = arms.lateral_axis
    forward = np.cross(lateral, up)

    def compute_bone_shoulder_offset_cost(bone: int, axis: Array, sigma: float, max_cost: float) -> float:
        return min((float((tree.heads[bone] - shoulder_centre) @ axis) / height / sigma) ** 2, max_cost)

    cost = (
        arms.cost
        - _NAMED_ARMS_BONUS * arms.is_named
        + compute_log_ratio_deviation_cost(arms.length / height, 1.15, 0.4)
    )
    cost += (lateral @ up / 0.25) ** 2 + compute_bone_shoulder_offset_cost(arms.common_ancestor, lateral, 0.08, 20)
    # Face bones or horns can have a body's proportions, but are too small relative to the whole rig.
    cost += (np.log(np.clip(arms.length / 0.13, 1e-6, 1)) / 0.12) ** 2
    # Wings attach behind the neck, and hair has no neck above it.
    cost += compute_bone_shoulder_offset_cost(head_chain[0], forward, 0.12, 6) if head_chain else _MISSING_HEAD_COST
    if legs:
        misalignment = 1 - _compute_leg_vertical_alignment(legs, up)
        has_feet = abs(_score_feet_pointing_forward(tree, legs, up, forward)) > 0.5
        cost += (
            min(legs.cost / 3, 4) + compute_log_ratio_deviation_cost(legs.length / height, 1.7, 0.6) + 7 * misalignment
        )
        cost += 20 * (1 - abs(legs.lateral_axis @ lateral)) - 2 * has_feet
    else:
        cost += _MISSING_LEGS_COST
    return BodyCandidate(arms, legs, hips, up, height, head_chain, float(cost))


def _compute_leg_vertical_alignment(legs: LimbPair, up: Array) -> float:
    return float((normalize_vectors(legs.points[:, 0] - legs.points[:, 2]) @ up).mean())


def _find_hips_by_geometry(tree: BoneTree, arms: LimbPair, legs: LimbPair | None) -> int:
    if legs is None:
        # Use the first bone that is not a root on the ground.
        for bone, child in pairwise(tree.find_bone_chain_from_ancestor(arms.common_ancestor)):
            max_length = max(float(np.linalg.norm(arms.midpoints[0] - tree.heads[child])), 0.6 * arms.length)
            if tree.skin_counts[bone] or POSITION_TOLERANCE < tree.parent_distances[child] < max_length:
                return bone
        return arms.common_ancestor
    # Biped parents its thighs to the spine, above the pelvis.
    hips = tree.find_common_ancestor(arms.common_ancestor, legs.common_ancestor)
    parent = tree.parents[hips]
    hips_distance, parent_distance = np.linalg.norm(tree.heads[[hips, parent]] - legs.midpoints[0], axis=1)
    parent_is_pelvis = (
        parent >= 0
        and parent_distance < hips_distance / 2 - POSITION_TOLERANCE
        and (tree.skin_counts[parent] or not tree.skin_counts[hips])
    )
    return parent if parent_is_pelvis else hips


def _trace_neck_to_head_bone_chain(tree: BoneTree, arms: LimbPair, up: Array, torso_height: float) -> list[int]:
    heights = (tree.heads - arms.midpoints[0]) @ up / torso_height
    is_central = np.abs((tree.heads - arms.midpoints[0]) @ arms.lateral_axis) < 0.12 * torso_height

    def is_central_bone_above_parent(bone: int) -> bool:
        direction = normalize_vectors(tree.heads[bone] - tree.heads[tree.parents[bone]])
        return bool(is_central[bone] and (tree.parent_distances[bone] < POSITION_TOLERANCE or direction @ up > 0.5))

    def score_head_chain_branch(bone: int) -> float:
        penalty = tree.is_bone_subtree_unskinned(bone) + (bone in tree.reattached_bones)
        return (
            float(heights[tree.list_bone_and_descendants(bone)].max()) + min(tree.subtree_lengths[bone], 0.2) - penalty
        )

    # The neck may branch from the spine one bone before the arms do.
    starts = [
        child for bone in tree.find_bone_chain_from_ancestor(arms.common_ancestor)[-2:] for child in tree.children[bone]
    ]
    arm_bones = {arms.common_ancestor, *arms.chains[0], *arms.chains[1]}
    candidates = [
        bone
        for bone in starts
        if bone not in arm_bones and is_central[bone] and heights[tree.list_bone_and_descendants(bone)].max() > -0.02
    ]
    chain: list[int] = []
    while candidates:
        chain.append(max(candidates, key=score_head_chain_branch))
        candidates = [child for child in tree.children[chain[-1]] if is_central_bone_above_parent(child)]
    return chain


def _score_feet_pointing_forward(tree: BoneTree, legs: LimbPair, up: Array, forward: Array) -> float:
    """Return how clearly the feet's bones and mesh extend along `forward`, from -1 to 1."""
    extent = 0.0
    for joints, (hip, _, ankle) in zip(legs.joints, legs.points, strict=True):
        foot_bones = [bone for foot in joints[2:] for bone in tree.list_bone_and_descendants(foot)]
        offsets = np.append(((tree.heads if len(foot_bones) > 1 else tree.tails)[foot_bones] - ankle) @ forward, 0)
        extent += offsets.max() + offsets.min()
        skin = tree.get_mesh_points_skinned_to_bones(tree.list_bone_and_descendants(joints[0]))
        depths = (hip - skin) @ up
        depths = depths / depths.max(initial=1e-6)
        sole, shin = skin[depths > 0.9] @ forward, skin[(depths > 0.55) & (depths < 0.8)] @ forward
        if min(len(sole), len(shin)) >= 8:
            extent += sole.max() + sole.min() - shin.max() - shin.min()
    return float(np.clip(extent / 2 / legs.length / 0.08, -1, 1))


def score_body_facing_direction(
    tree: BoneTree, body: BodyCandidate, head: int | None, thumb_offsets: list[Array]
) -> float:
    """Return the geometric evidence that the body faces `body.forward`, so that its first arm is the left one.

    A negative score means the right arm, and one clear cue scores about 1. `thumb_offsets` point from each hand's
    fingers to its thumb.
    """
    forward = body.forward

    def score_forward_direction_evidence(vector: Array, saturation: float) -> float:
        return float(np.clip(vector @ forward / saturation, -1, 1))

    def compute_limb_middle_joint_offset(limbs: LimbPair) -> Array:
        return (limbs.midpoints[1] - (limbs.midpoints[0] + limbs.midpoints[2]) / 2) / limbs.length

    score = -0.7 * score_forward_direction_evidence(compute_limb_middle_joint_offset(body.arms), 0.06)
    score += sum(0.6 * score_forward_direction_evidence(normalize_vectors(offset), 0.6) for offset in thumb_offsets)
    if body.legs:
        knee_score = score_forward_direction_evidence(compute_limb_middle_joint_offset(body.legs), 0.04)
        score += 2.5 * _score_feet_pointing_forward(tree, body.legs, body.up, forward) + 0.7 * knee_score
    if head is not None:
        # Eyes and jaws are single bones in front of the head. Hair, which hangs behind it, forms chains.
        face_bones = [
            child
            for child in tree.children[head]
            if tree.subtree_lengths[child] < 2 * tree.parent_distances[child] + POSITION_TOLERANCE
        ]
        if len(face_bones) > 1:
            score += 1.2 * score_forward_direction_evidence(
                np.median(tree.heads[face_bones], 0) - tree.heads[head], 0.1 * body.torso_height
            )
    return score
