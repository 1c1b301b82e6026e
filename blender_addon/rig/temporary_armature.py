"""A temporary copy of an armature, for evaluating poses without modifying the user's scene."""

from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, contextmanager

import bpy
from bpy.types import Object, Scene
from mathutils import Matrix

from ...core.types import Array
from ...retarget.curves import RigSwitch
from ...retarget.rig import Rig
from .. import compat
from .armature import get_pose_bone_indices, read_pose_matrices
from .channels import set_property_by_path

IsolationContextFactory = Callable[[], AbstractContextManager[object]]
"""Returns a context in which the armature plays only the user's animation, without the takes."""


class TemporaryArmature:
    """The only object of its own scene, so that evaluating a pose deforms no meshes."""

    def __init__(self, armature: Object, scene: Scene, rig: Rig) -> None:
        self.armature, self.scene = armature, scene
        self._pose_bone_indices = get_pose_bone_indices(armature, rig)

    def get_depsgraph_evaluated_armature(self) -> Object:
        """Update the scene's dependency graph and return the evaluated armature."""
        view_layer = self.scene.view_layers[0]
        view_layer.update()
        return self.armature.evaluated_get(view_layer.depsgraph)

    def evaluate_pose(self, basis_matrices: Iterable[tuple[str, Array]] = ()) -> Array:
        """Return bones x 4 x 4 with `matrix_basis` set for each named bone. Those bones are then reset to identity."""
        pose_bones = compat.get_pose_bones(self.armature)
        assignments = [(pose_bones[name], basis) for name, basis in basis_matrices]
        for bone, basis in assignments:
            bone.matrix_basis = Matrix(basis.tolist())
        self.armature.update_tag()
        pose = read_pose_matrices(self.get_depsgraph_evaluated_armature(), self._pose_bone_indices)
        for bone, _ in assignments:
            bone.matrix_basis = Matrix()
        return pose

    def mute_rotation_limits(self, bone_names: Iterable[str]) -> None:
        """Mute Limit Rotation on these bones, where it would clamp probe poses."""
        pose_bones = compat.get_pose_bones(self.armature)
        for constraint in (constraint for name in bone_names for constraint in pose_bones[name].constraints):
            constraint.mute |= constraint.type == "LIMIT_ROTATION"

    def reset_to_rest_pose(self) -> None:
        """Disable the action and the NLA, and clear every bone's transform. Drivers stay active."""
        if animation := self.armature.animation_data:
            animation.use_tweak_mode = animation.use_nla = False
            animation.action = None
        for bone in compat.get_pose_bones(self.armature):
            bone.matrix_basis = Matrix()


@contextmanager
def create_temporary_armature_copy(
    armature: Object, rig: Rig, switches: Iterable[RigSwitch], isolate: IsolationContextFactory, at_rest: bool = False
) -> Generator[TemporaryArmature]:
    """Copy `armature`, apply `switches` to the copy, and delete it on exit.

    A task must not yield inside this context, or the copy would be in the file when the user saves or undoes.
    """
    with isolate():
        scene = bpy.data.scenes.new("Probe")
        object_copy, data_copy = armature.copy(), compat.get_armature_data(armature).copy()
    try:
        data_copy.animation_data_clear()  # its drivers target the original, which would then be evaluated too
        data_copy.pose_position = "POSE"
        object_copy.data, object_copy.hide_viewport = data_copy, False
        assert scene.collection
        scene.collection.objects.link(object_copy)
        temporary = TemporaryArmature(object_copy, scene, rig)
        if at_rest:
            temporary.reset_to_rest_pose()
        for switch in switches:
            set_property_by_path(object_copy, switch.data_path, switch.value)
        yield temporary
    finally:
        bpy.data.batch_remove([scene, object_copy, data_copy])
