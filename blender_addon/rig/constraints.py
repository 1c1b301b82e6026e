"""Reads the bone constraints that the solver can model as plain data."""

from collections.abc import Iterator

from bpy.types import (
    Constraint,
    CopyRotationConstraint,
    CopyTransformsConstraint,
    KinematicConstraint,
    LimitRotationConstraint,
    Object,
    PoseBone,
)

from .. import compat

_ARMATURE_SPACES = ("WORLD", "POSE")


def list_active_constraints(bone: PoseBone) -> list[Constraint]:
    """Return the bone's constraints that are enabled and have an influence."""
    return [constraint for constraint in bone.constraints if not constraint.mute and constraint.influence > 0]


def list_ik_chain_bones(bone: PoseBone, constraint: KinematicConstraint) -> list[PoseBone]:
    """Return the bones that the IK `constraint` of `bone` rotates, from the tip to the root."""
    return [bone, *bone.parent_recursive][0 if constraint.use_tail else 1 :][: constraint.chain_count or None]


def read_rotation_limits(armature: Object) -> Iterator[tuple[str, int, float, float]]:
    """Yield `Rig.rotation_limits`: those in local space and in the bone's own Euler order, or XYZ if it has none."""
    for bone in compat.get_pose_bones(armature):
        order = bone.rotation_mode if len(bone.rotation_mode) == 3 else "XYZ"
        for constraint in list_active_constraints(bone):
            if (
                isinstance(constraint, LimitRotationConstraint)
                and (constraint.owner_space, constraint.influence) == ("LOCAL", 1)
                and constraint.euler_order in ("AUTO", order)
            ):
                for index, axis in enumerate("xyz"):
                    minimum, maximum = (getattr(constraint, f"{bound}_{axis}") for bound in ("min", "max"))
                    if getattr(constraint, f"use_limit_{axis}"):
                        yield bone.name, index, minimum, max(minimum, maximum)


def read_copy_rotation_source_bones(armature: Object) -> tuple[tuple[str, str], ...]:
    """Return `Rig.rotation_sources`, following chains of copies. A bone that IK rotates or targets is not a control."""
    pose_bones = compat.get_pose_bones(armature)
    ik_bones: set[str] = set()
    sources: dict[str, str] = {}
    for bone in pose_bones:
        for constraint in bone.constraints:
            if isinstance(constraint, KinematicConstraint):
                ik_bones |= {constraint.subtarget, *(member.name for member in list_ik_chain_bones(bone, constraint))}
        if len(bone.constraints) == 1 and (source := _get_copy_rotation_source_bone(armature, bone.constraints[0])):
            sources[bone.name] = source

    def trace_copy_rotation_chain_to_control(name: str) -> PoseBone:
        visited = {name}
        while (name := sources.get(name, name)) not in visited:
            visited.add(name)
        return pose_bones[name]

    controls = {
        name: trace_copy_rotation_chain_to_control(name) for name in sources if pose_bones[name].bone.use_deform
    }
    return tuple(
        (name, control.name)
        for name, control in controls.items()
        if not control.bone.use_deform
        and control.name not in ik_bones
        and all(constraint.type.startswith("LIMIT") for constraint in control.constraints)
    )


def _get_copy_rotation_source_bone(armature: Object, constraint: Constraint) -> str | None:
    """Return the bone of `armature` whose whole rotation replaces that of the constraint's owner."""
    if not isinstance(constraint, CopyRotationConstraint | CopyTransformsConstraint):
        return None
    if isinstance(constraint, CopyRotationConstraint) and not all(
        getattr(constraint, f"use_{axis}") and not getattr(constraint, f"invert_{axis}") for axis in "xyz"
    ):
        return None
    is_replacing = constraint.mix_mode == "REPLACE" and constraint.influence == 1 and not constraint.mute
    is_absolute = constraint.owner_space == constraint.target_space in _ARMATURE_SPACES
    has_bone = constraint.target == armature and constraint.subtarget in compat.get_pose_bones(armature)
    return constraint.subtarget if is_replacing and is_absolute and has_bone else None
