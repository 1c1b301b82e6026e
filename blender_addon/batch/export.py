"""Export of a character's animation as FBX, glTF or BVH, with its deform bones only.

Exporting modifies the scene, so the open file must not be saved afterwards.
"""

import io
import logging
import math
import re
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, Literal, cast

import addon_utils
import bpy
from bpy.types import ArmatureModifier, Bone, CopyTransformsConstraint, Object
from mathutils import Matrix

from ...core.errors import CospeechError
from .. import compat
from ..rig.face_shapes import get_shape_keys

EXPORTERS = {".fbx": "io_scene_fbx", ".glb": "io_scene_gltf2", ".gltf": "io_scene_gltf2", ".bvh": "io_anim_bvh"}
"""The add-on that exports each suffix."""

_CopyType = Literal["COPY_TRANSFORMS", "COPY_LOCATION", "COPY_ROTATION"]


def export_animation(armature: Object, path: Path, name: str, meshes: bool, has_face: bool = False) -> None:
    """Export the scene's frame range as one animation called `name`.

    Without `meshes`, `has_face` adds those with animated shape keys, which the formats cannot animate without a mesh.
    """
    suffix, scene = path.suffix.lower(), compat.get_context_scene()
    if not addon_utils.check(EXPORTERS[suffix])[1]:
        addon_utils.enable(EXPORTERS[suffix], default_set=True)
    if bpy.context.object and bpy.context.object.mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")
    if (armature_data := compat.get_armature_data(armature)).pose_position == "REST":
        armature_data.pose_position = "POSE"  # Rest Position would export one constant pose.
    deform_flags = {bone.use_deform for bone in compat.get_rest_bones(armature)}
    if suffix == ".bvh":
        skeleton = _get_cached_export_skeleton(armature, _create_y_up_skeleton)
    elif len(deform_flags) == 2 and any(bone.constraints for bone in compat.get_pose_bones(armature)):
        skeleton = _get_cached_export_skeleton(armature, _create_deform_only_export_skeleton)
    else:
        skeleton = armature
    all_meshes = find_skinned_meshes(skeleton)
    face_meshes = [mesh for mesh in all_meshes if _has_animated_shape_keys(mesh)]
    for modifier in (modifier for mesh in face_meshes if mesh.is_editable for modifier in mesh.modifiers):
        if modifier.type != "ARMATURE":  # FBX drops the shape keys of a mesh whose modifiers it applies.
            modifier.show_viewport = modifier.show_render = False
    _select_only_given_objects([skeleton, *(all_meshes if meshes else face_meshes if has_face else ())])
    scene.name = name  # FBX and glTF name the animation after the scene.
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # Blender prints an exporter's traceback.
            if suffix == ".bvh":
                bpy.ops.export_anim.bvh(filepath=str(path), frame_start=scene.frame_start, frame_end=scene.frame_end)
            elif suffix == ".fbx":
                _write_fbx(path, deform_only=True in deform_flags)
            else:
                _write_gltf(path, deform_only=True in deform_flags, materials=meshes)
    except RuntimeError as error:
        causes = re.findall(r"(?m)^\w+Error: .*", str(error)) or [" ".join(str(error).split())[-300:]]
        raise CospeechError(f"Blender's {suffix} exporter failed: {causes[-1]}") from error


def find_skinned_meshes(armature: Object) -> list[Object]:
    """Return the renderable meshes that the armature deforms or parents, excluding custom bone shapes."""
    children = set(armature.children_recursive) - {bone.custom_shape for bone in compat.get_pose_bones(armature)}
    return [
        obj
        for obj in compat.get_context_scene().objects
        if obj.type == "MESH" and not obj.hide_render and (obj.find_armature() == armature or obj in children)
    ]


def _has_animated_shape_keys(mesh: Object) -> bool:
    animation = keys.animation_data if (keys := get_shape_keys(mesh)) else None
    return bool(animation and (animation.action or animation.drivers or (animation.use_nla and animation.nla_tracks)))


def _select_only_given_objects(objects: list[Object]) -> None:
    """Unhide and select only `objects`, make the first active, and hide all other meshes."""
    scene, view_layer = compat.get_context_scene(), compat.get_context_view_layer()
    for obj in scene.objects:
        if obj.is_editable and (obj.type == "MESH" or obj in objects):
            obj.hide_viewport = obj not in objects  # The exporters evaluate every visible object on every frame.
    for obj in objects:
        if obj.name not in scene.collection.objects:
            scene.collection.objects.link(obj)
        obj.hide_set(False)
        obj.hide_select = False
    for obj in view_layer.objects:
        obj.select_set(obj in objects)
    view_layer.objects.active = objects[0]


def _write_fbx(path: Path, deform_only: bool) -> None:
    bpy.ops.export_scene.fbx(
        filepath=str(path),
        use_selection=True,
        use_armature_deform_only=deform_only,
        add_leaf_bones=False,
        bake_anim_use_all_actions=False,
        bake_anim_use_nla_strips=False,
        bake_anim_simplify_factor=0,
    )


def _write_gltf(path: Path, deform_only: bool, materials: bool) -> None:
    is_binary = path.suffix.lower() == ".glb"
    if not is_binary:  # A single file can be written atomically.
        assert bpy.context.preferences
        gltf_preferences: Any = bpy.context.preferences.addons[EXPORTERS[".gltf"]].preferences
        gltf_preferences.allow_embedded_format = True
    logging.disable(logging.INFO)
    try:
        bpy.ops.export_scene.gltf(
            filepath=str(path),
            export_format="GLB" if is_binary else "GLTF_EMBEDDED",
            use_selection=True,
            use_active_scene=True,
            export_materials="EXPORT" if materials else "NONE",
            export_def_bones=deform_only,
            export_animation_mode="SCENE",
            export_anim_scene_split_object=False,
            export_anim_slide_to_zero=True,
        )
    finally:
        logging.disable(logging.NOTSET)


def _get_cached_export_skeleton(rig: Object, create_skeleton: Callable[[Object], Object]) -> Object:
    """Create the skeleton once per rig and cache it in a custom property, for reuse by the rig's other clips."""
    if create_skeleton.__name__ not in rig:
        rig[create_skeleton.__name__] = create_skeleton(rig)
    return rig[create_skeleton.__name__]


def _create_deform_only_export_skeleton(rig: Object) -> Object:
    """Move a control rig's name and meshes to a deform-only copy; exporters keep controls that parent deform bones."""
    name, meshes = rig.name, [mesh for mesh in find_skinned_meshes(rig) if mesh.is_editable]
    with suppress(AttributeError):  # A linked rig cannot be renamed.
        rig.name = f"{name} controls"
    skeleton = _copy_deform_bones_with_constraints(rig, name, Matrix.Identity(4), ("COPY_TRANSFORMS",), "POSE")
    cast(CopyTransformsConstraint, skeleton.constraints.new("COPY_TRANSFORMS")).target = rig
    for mesh in meshes:
        if mesh.parent == rig and (mesh.parent_type != "BONE" or mesh.parent_bone in compat.get_rest_bones(skeleton)):
            parenting = mesh.parent_type, mesh.parent_bone, mesh.matrix_parent_inverse.copy()
            mesh.parent = skeleton
            mesh.parent_type, mesh.parent_bone, mesh.matrix_parent_inverse = parenting
        for modifier in mesh.modifiers:
            if isinstance(modifier, ArmatureModifier) and modifier.object == rig:
                modifier.object = skeleton
    return skeleton


def _create_y_up_skeleton(rig: Object) -> Object:
    """BVH readers expect Y up, but Blender's exporter writes armature space unchanged."""
    z_up = Matrix.Rotation(math.pi / 2, 4, "X")
    skeleton = _copy_deform_bones_with_constraints(
        rig, "BVH", z_up.inverted() @ rig.matrix_world, ("COPY_LOCATION", "COPY_ROTATION"), "WORLD"
    )
    skeleton.matrix_world = z_up
    return skeleton


def _copy_deform_bones_with_constraints(
    rig: Object, name: str, transform: Matrix, constraint_types: tuple[_CopyType, ...], space: Literal["POSE", "WORLD"]
) -> Object:
    """Copy the rig's deform bones, transformed by `transform`, as one tree, each constrained to its original."""
    skeleton = bpy.data.objects.new(name, bpy.data.armatures.new(name))
    rig_bones = compat.get_rest_bones(rig)
    parents = _compute_deform_bone_parents([bone for bone in rig_bones if bone.use_deform] or list(rig_bones))
    _select_only_given_objects([skeleton])
    bpy.ops.object.mode_set(mode="EDIT")
    edit_bones = compat.get_armature_data(skeleton).edit_bones
    for bone_name in parents:
        bone, edit_bone = rig_bones[bone_name], edit_bones.new(bone_name)
        edit_bone.tail = (0, bone.length * transform.median_scale, 0)
        location, rotation, _ = (transform @ bone.matrix_local).decompose()
        edit_bone.matrix = Matrix.LocRotScale(location.to_tuple(), rotation, None)
    for child, parent in parents.items():
        edit_bones[child].parent = edit_bones.get(parent)
    bpy.ops.object.mode_set(mode="OBJECT")
    for pose_bone in compat.get_pose_bones(skeleton):
        for constraint_type in constraint_types:
            # All three types have the properties that are set here.
            constraint = cast(CopyTransformsConstraint, pose_bone.constraints.new(constraint_type))
            constraint.target, constraint.subtarget = rig, pose_bone.name
            constraint.target_space = constraint.owner_space = space
    return skeleton


def _compute_deform_bone_parents(bones: list[Bone]) -> dict[str, str]:
    """Return each bone's parent name in a single tree of `bones`. The root has "".

    A child of a control is parented to the deform bone whose tail coincides with that of the control or an ancestor.
    """
    parents = {bone.name: bone.parent.name if bone.parent and bone.parent in bones else "" for bone in bones}

    def is_bone_in_subtree(name: str, bone: Bone) -> bool:
        while name and name != bone.name:
            name = parents[name]
        return bool(name)

    for bone in (bone for bone in bones if not parents[bone.name]):
        candidates = (
            other.name
            for ancestor in bone.parent_recursive
            for other in ([ancestor] if ancestor.use_deform else bones)
            if (other.tail_local - ancestor.tail_local).length < 0.01 * ancestor.length
        )
        parents[bone.name] = next((name for name in candidates if not is_bone_in_subtree(name, bone)), "")
    trees = {
        root: [bone for bone in bones if is_bone_in_subtree(bone.name, root)]
        for root in bones
        if not parents[root.name]
    }
    main_tree = max(trees.values(), key=len)
    for root in (root for root, tree in trees.items() if tree is not main_tree):  # Game engines need one root.
        parents[root.name] = min(main_tree, key=lambda bone: (bone.tail_local - root.head_local).length).name
    return parents
