"""A rig's body bones as one connected tree. Bones are indices into the rig; lengths are relative to the body's size."""

import numpy as np

from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ..rig import Rig
from .names import BoneLabel, tokenize_bone_name
from .roles import ARM_JOINTS

POSITION_TOLERANCE = 0.004
"""Joints closer than this count as coincident."""
_MIN_LAYER_BONE_COUNT = 12


class BoneTree:
    """The deform bones and their ancestors, with disconnected subtrees attached to the nearest bone."""

    def __init__(self, rig: Rig, labels: tuple[BoneLabel, ...]) -> None:
        self.labels = labels
        self.parents, bones = _select_body_bones(rig)
        size = max(float(np.linalg.norm(np.ptp(rig.heads[bones], axis=0))), 1e-12)
        self.heads, self.tails, self.skin_points = (points / size for points in (rig.heads, rig.tails, rig.skin_points))
        self.skin_bones = rig.skin_bones
        self.skin_counts = np.bincount(rig.skin_bones, minlength=len(rig.names))
        """The number of skin points of each bone."""
        self.children: dict[int, list[int]] = {bone: [] for bone in bones}
        for bone in bones:
            if self.parents[bone] >= 0:
                self.children[self.parents[bone]].append(bone)
        self.reattached_bones: set[int] = set()
        roots = self._detach_ground_level_root_bones(bones)
        self._update_bone_subtree_statistics(roots)
        self._correct_leaf_bone_tails([bone for bone in bones if not self.children[bone]])
        self.root = self._attach_bone_subtrees_to_trunk(roots)
        self._update_bone_subtree_statistics([self.root])
        self.bones = self.list_bone_and_descendants(self.root)

    def list_bone_and_descendants(self, bone: int) -> list[int]:
        """Return `bone` and its descendants in breadth-first order."""
        subtree = [bone]
        for parent in subtree:
            subtree += self.children[parent]
        return subtree

    def find_bone_chain_from_ancestor(self, bone: int, ancestor: int = -1) -> list[int]:
        """Return the bones from below `ancestor` down to `bone` inclusive. Empty unless `bone` descends from it."""
        path: list[int] = []
        while bone not in (ancestor, -1):
            path.append(bone)
            bone = self.parents[bone]
        return path[::-1] if bone == ancestor else []

    def find_common_ancestor(self, first: int, second: int) -> int:
        """Return the lowest common ancestor, which may be one of the two bones."""
        return [
            a
            for a, b in zip(
                self.find_bone_chain_from_ancestor(first), self.find_bone_chain_from_ancestor(second), strict=False
            )
            if a == b
        ][-1]

    def find_bones_named_for_role(self, role: str, side: str = "") -> list[int]:
        """Return the bones whose name gives exactly this `role` and `side`."""
        return [bone for bone in self.bones if self.labels[bone] == (role, side)]

    def compute_bone_distance(self, first: int, second: int) -> float:
        """Return the distance between the two bones' heads."""
        return float(np.linalg.norm(self.heads[first] - self.heads[second]))

    def get_mesh_points_skinned_to_bones(self, bones: list[int]) -> Array:
        """Return the points whose dominant bone is in `bones`, shape (count, 3)."""
        return self.skin_points[np.isin(self.skin_bones, bones)]

    def is_bone_subtree_unskinned(self, bone: int) -> bool:
        """Whether the rig has a mesh and neither `bone` nor a descendant deforms it."""
        return bool(self.subtree_skin_counts[self.root]) and not self.subtree_skin_counts[bone]

    def is_helper_bone(self, bone: int) -> bool:
        """Whether the name marks an IK target, a socket, a tip marker or the like."""
        return self.labels[bone].role == "helper"

    def _detach_ground_level_root_bones(self, bones: list[int]) -> list[int]:
        """Detach the children of each root on the ground, which is not a body part. Returns the resulting roots."""
        for bone in [bone for bone in bones if self.parents[bone] < 0]:
            while len(self.children[bone]) == 1:
                bone = self.children[bone][0]
            offsets = self.heads[bones] - self.heads[bone]
            is_lowest = (offsets @ normalize_vectors(offsets.mean(0))).min() > -0.08
            has_distant_child = any(self.compute_bone_distance(bone, child) > 0.15 for child in self.children[bone])
            if is_lowest and not self.skin_counts[bone] and has_distant_child:
                for child in self.children[bone]:
                    self.parents[child] = -1
                self.children[bone] = []
        return [bone for bone in bones if self.parents[bone] < 0]

    def _update_bone_subtree_statistics(self, roots: list[int]) -> None:
        has_parent = np.array(self.parents) >= 0
        self.parent_distances = np.linalg.norm(self.heads - self.heads[self.parents], axis=1) * has_parent
        self.subtree_lengths = self.parent_distances.copy()
        """The sum of `parent_distances` over each bone and its descendants."""
        self.subtree_skin_counts = self.skin_counts.copy()
        for bone in (bone for root in roots for bone in self.list_bone_and_descendants(root)[:0:-1]):
            self.subtree_lengths[self.parents[bone]] += self.subtree_lengths[bone]
            self.subtree_skin_counts[self.parents[bone]] += self.subtree_skin_counts[bone]

    def _correct_leaf_bone_tails(self, leaves: list[int]) -> None:
        """Importers synthesize tails. Estimate a leaf's from its skin, or else limit its length by its parent's."""
        for bone in leaves:
            offset = self.tails[bone] - self.heads[bone]
            if self.skin_counts[bone] > 3:
                offset = 2 * (self.get_mesh_points_skinned_to_bones([bone]).mean(0) - self.heads[bone])
            elif np.linalg.norm(offset) > 2 * self.parent_distances[bone] > 0:
                offset = normalize_vectors(offset) * self.parent_distances[bone]
            self.tails[bone] = self.heads[bone] + offset

    def _attach_bone_subtrees_to_trunk(self, roots: list[int]) -> int:
        """Attach the other `roots` to the trunk's subtree, nearest first, and return the trunk's root.

        Exporting only a rig's deform bones leaves such disconnected subtrees.
        """
        lengths = self.subtree_lengths[roots]
        is_paired = (np.abs(lengths[:, None] - lengths) <= 0.02 * lengths).sum(1) > 1
        trunk = roots[int(np.argmax(lengths * np.where(is_paired, 0.01, 1)))]
        # Subtrees without skin are IK targets. Without a mesh that is assumed too, unless they are most of the rig.
        is_fragmented = not self.skin_counts.any() and len(self.list_bone_and_descendants(trunk)) < 0.45 * len(
            self.children
        )
        pending = [
            root
            for root in roots
            if root != trunk
            and (
                self.subtree_skin_counts[root]
                or self.labels[root].role in ARM_JOINTS
                or (is_fragmented and not self.is_helper_bone(root))
            )
        ]
        best_distances, best_parents, last_root = np.full(len(pending), np.inf), np.zeros(len(pending), int), trunk
        while pending:
            bones = np.array(self.list_bone_and_descendants(last_root))
            distances = self._compute_point_to_bone_distances(self.heads[pending], bones)
            # A subtree that starts at the head of `last_root` is its sibling, like the two pelvis bones.
            head_distances = np.linalg.norm(self.heads[pending] - self.heads[last_root], axis=1)
            distances[(last_root != trunk) & (head_distances < distances[:, 0] + POSITION_TOLERANCE), 0] = np.inf
            is_closer = distances.min(1) < best_distances - POSITION_TOLERANCE
            best_parents = np.where(is_closer, bones[distances.argmin(1)], best_parents)
            best_distances = np.minimum(best_distances, distances.min(1))
            nearest = int(best_distances.argmin())
            if best_distances[nearest] > 0.15:
                break
            last_root = pending.pop(nearest)
            self.parents[last_root] = int(best_parents[nearest])
            self.children[self.parents[last_root]].append(last_root)
            self.reattached_bones.add(last_root)
            best_distances, best_parents = np.delete(best_distances, nearest), np.delete(best_parents, nearest)
        return trunk

    def _compute_point_to_bone_distances(self, points: Array, bones: Array) -> Array:
        """Return the distance from each point to each bone's line segment, shape (points, bones)."""
        ends = np.array(
            [self.heads[children[0]] if (children := self.children[bone]) else self.tails[bone] for bone in bones]
        )
        segments, offsets = ends - self.heads[bones], points[:, None] - self.heads[bones]
        directions = normalize_vectors(segments)
        projections = (offsets * directions).sum(-1).clip(0, np.linalg.norm(segments, axis=-1))
        return np.linalg.norm(offsets - projections[..., None] * directions, axis=-1)


def _select_body_bones(rig: Rig) -> tuple[list[int], list[int]]:
    """Return each bone's nearest ancestor among the body bones, and the body bones: deform bones and ancestors."""
    is_body_bone, rig_parents = _detect_true_deform_bones(rig), _reparent_hands_and_feet_to_limbs(rig)
    if is_body_bone is None:
        is_body_bone = rig.deforms.astype(bool) if rig.deforms.sum() > 4 else np.ones(len(rig.names), bool)
        for bone in reversed(range(len(is_body_bone))):
            if is_body_bone[bone] and rig_parents[bone] >= 0:
                is_body_bone[rig_parents[bone]] = True
    parents: list[int] = []
    for parent in rig.parents.tolist():
        parents.append(parent if parent < 0 or is_body_bone[parent] else parents[parent])
    for bone in np.flatnonzero((rig_parents != rig.parents) & is_body_bone[rig_parents]).tolist():
        parents[bone] = int(rig_parents[bone])
    return parents, np.flatnonzero(is_body_bone).tolist()


def _reparent_hands_and_feet_to_limbs(rig: Rig) -> Array:
    """Return `rig.parents`, with a hand or foot that hangs on a control moved to the deform bone that ends at it."""
    parents, tolerance = rig.parents.copy(), 1e-3 * np.ptp(rig.heads, axis=0).max()
    deforms = rig.deforms.astype(bool)
    for bone in np.flatnonzero(deforms & (parents >= 0) & ~deforms[parents]):
        for candidate in np.flatnonzero(deforms & (np.abs(rig.tails - rig.heads[bone]).max(1) < tolerance)):
            lineages = [[int(bone)], [int(candidate)]]
            for lineage in lineages:
                while parents[lineage[-1]] >= 0:
                    lineage.append(int(parents[lineage[-1]]))
            has_deform_ancestor = deforms[[index for index in lineages[0][1:] if index not in lineages[1]]].any()
            if candidate not in lineages[0] and bone not in lineages[1] and not has_deform_ancestor:
                parents[bone] = candidate
                break
    return parents


def _detect_true_deform_bones(rig: Rig) -> Array | None:
    """Return a mask of the true deform bones of a generated rig, whose export marks mechanism bones as deforming too.

    Returns None if the rig shows no such layers.
    """
    is_skinned = np.bincount(rig.skin_bones, minlength=len(rig.names)) > 0
    has_prefix = np.array([name[:3].lower() == "def" and tokenize_bone_name(name)[0] == "def" for name in rig.names])
    if min(has_prefix.sum(), (~has_prefix).sum()) >= _MIN_LAYER_BONE_COUNT:
        return has_prefix | is_skinned
    # Without the prefix, a mechanism layer appears as many unskinned bones that coincide with skinned ones.
    distances = np.abs(rig.heads[:, None] - rig.heads[is_skinned]).max(-1).min(-1, initial=np.inf)
    is_duplicate = ~is_skinned & (distances < 1e-4 * np.ptp(rig.heads, axis=0).max())
    if is_duplicate.sum() < 2 * _MIN_LAYER_BONE_COUNT:
        return None
    mask = is_skinned.copy()
    for bone, parent in enumerate(rig.parents.tolist()):
        mask[bone] |= parent >= 0 and mask[parent] and not is_duplicate[bone]
    return mask
