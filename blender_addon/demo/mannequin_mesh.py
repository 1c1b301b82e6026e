"""The mannequin's meshes: lofted parts and ball joints, each weighted fully to one bone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import bpy
import numpy as np
from bpy.types import ArmatureModifier, Material, Object

from ...core.skeleton import FINGERS, MIRROR_SCALE, build_orthonormal_frame
from ...core.types import Array
from .mannequin_face import SHAPE_NAMES, build_facial_feature_meshes, lower_chin_vertices
from .stage import create_material

_MATERIALS = {
    "Wood": ((0.86, 0.58, 0.34), 0.45),
    "Joint": ((0.2, 0.095, 0.045), 0.4),
    "Shirt": ((0.52, 0.085, 0.045), 0.45),
    "Trousers": ((0.035, 0.042, 0.06), 0.5),
    "Ink": ((0.015, 0.01, 0.01), 1.0),
    "White": ((0.95, 0.93, 0.88), 0.8),
    "Iris": ((0.02, 0.13, 0.15), 1.0),
    "Lips": ((0.62, 0.22, 0.15), 0.4),
    "Mouth": ((0.04, 0.005, 0.005), 1.0),
    "Tongue": ((0.6, 0.12, 0.12), 0.5),
}
"""Colour and roughness. The torso and legs are dark so that the pale hands contrast with them."""
_MATERIAL_BY_BONE = {
    **dict.fromkeys(("chest", "shoulder", "upper_arm"), "Shirt"),
    **dict.fromkeys(("hips", "thigh", "shin"), "Trousers"),
}

_X_AXIS = np.array([1.0, 0, 0])

Profile = Sequence[Sequence[float]] | Array
"""Cross-sections along an axis: (fraction of its length, half width in X, half depth in Z, offset in Z)."""

# Vertical profiles, whose first column is the height in metres. A positive offset is forwards.
_TRUNK_PROFILES: dict[str, Profile] = {
    "hips": [(0.85, 0.03, 0.05, 0), (0.9, 0.085, 0.092, -0.004), (0.97, 0.162, 0.108, -0.006),
             (1.04, 0.143, 0.097, 0), (1.065, 0.128, 0.088, 0)],
    "chest": [(1.135, 0.116, 0.084, 0.004), (1.16, 0.125, 0.089, 0.005), (1.26, 0.14, 0.103, 0.008),
              (1.36, 0.158, 0.11, 0.008), (1.44, 0.176, 0.082, -0.004), (1.475, 0.1, 0.058, -0.01),
              (1.495, 0.05, 0.045, -0.008)],
    "neck": [(1.46, 0.052, 0.05, -0.008), (1.52, 0.04, 0.043, -0.006), (1.61, 0.041, 0.045, 0)],
}  # fmt: skip
_HEAD_PROFILE: Profile = [(1.538, 0.028, 0.024, 0.066), (1.565, 0.06, 0.06, 0.042), (1.615, 0.075, 0.09, 0.016),
                          (1.68, 0.081, 0.099, 0.005), (1.74, 0.074, 0.09, 0),
                          (1.772, 0.036, 0.046, -0.003)]  # fmt: skip
_WAIST_PROFILE: Profile = [
    (1.02, 0.09, 0.06, 0),
    (1.06, 0.118, 0.08, 0),
    (1.13, 0.11, 0.078, 0.002),
    (1.2, 0.1, 0.07, 0),
]
_NOSE_PROFILE: Profile = [
    (1.615, 0.012, 0.013, 0.102),
    (1.625, 0.013, 0.016, 0.103),
    (1.648, 0.007, 0.009, 0.1),
    (1.67, 0.006, 0.006, 0.096),
]
_HAIR_PROFILE: Profile = [(0, 0.084, 0.112, 0), (0.1, 0.089, 0.121, 0.003), (0.45, 0.087, 0.112, 0.003),
                          (0.8, 0.066, 0.084, 0), (0.98, 0.03, 0.04, 0)]  # fmt: skip
# For each left-side bone: the radius of the ball joint at its head, and the profile along it.
_LIMBS: dict[str, tuple[float, Profile]] = {
    "shoulder": (0.02, [(0.1, 0.03, 0.03, 0), (0.45, 0.056, 0.044, 0), (0.9, 0.047, 0.042, 0), (1.05, 0.03, 0.03, 0)]),
    "upper_arm": (0.04, [(-0.165, 0.028, 0.028, 0), (-0.06, 0.054, 0.052, 0), (0.2, 0.052, 0.048, 0),
                         (0.55, 0.045, 0.042, 0), (0.86, 0.036, 0.035, 0), (0.94, 0.032, 0.031, 0)]),
    "forearm": (0.033, [(0.06, 0.031, 0.03, 0), (0.14, 0.038, 0.036, 0), (0.32, 0.043, 0.039, 0),
                        (0.75, 0.028, 0.024, 0), (0.96, 0.025, 0.02, 0)]),
    "hand": (0.02, [(0.08, 0.022, 0.015, 0), (0.3, 0.038, 0.019, -0.002), (0.7, 0.044, 0.015, 0),
                    (0.97, 0.044, 0.011, 0.001)]),
    "thigh": (0.068, [(-0.1, 0.06, 0.066, 0), (0.06, 0.082, 0.088, 0), (0.5, 0.073, 0.079, 0),
                      (0.86, 0.052, 0.055, 0), (0.95, 0.047, 0.049, 0)]),
    "shin": (0.047, [(0.05, 0.043, 0.045, 0), (0.12, 0.05, 0.053, 0), (0.32, 0.057, 0.063, -0.008),
                     (0.75, 0.034, 0.037, 0), (0.96, 0.03, 0.033, 0)]),
}  # fmt: skip
_FOOT_PROFILE: Profile = [(0, 0.028, 0.03, 0.032), (0.18, 0.038, 0.043, 0.042), (0.45, 0.042, 0.035, 0.034),
                          (0.78, 0.051, 0.02, 0.02), (1, 0.032, 0.014, 0.015)]  # fmt: skip
_FINGER_RADII_M = dict(zip(FINGERS, (0.0098, 0.01, 0.0086, 0.0095, 0.0135), strict=True))


class MannequinBone(NamedTuple):
    """A rest bone in armature space. `parent` is empty for the root."""

    parent: str
    head: Array
    tail: Array
    axes: Array
    """3 x 3, with the bone's X, Y and Z axes as columns."""


class _MeshPart(NamedTuple):
    bone: str
    material: str
    rings: Array
    """Rings x points x 3. The first and the last ring are collapsed to poles."""


class _Surface(NamedTuple):
    bone: str
    material: str
    vertices: Array
    faces: list[list[int]]


def create_mannequin_meshes(armature: Object, bones: dict[str, MannequinBone]) -> tuple[Object, Object]:
    """Create the body and the head, which has the shape keys, as unlinked objects that `armature` deforms."""
    materials = {name: create_material(f"Mannequin {name}", *settings) for name, settings in _MATERIALS.items()}
    for name in ("Ink", "Iris", "Mouth"):
        materials[name].metallic = 1  # In solid shading, a dielectric's highlight would turn them grey.
    left_parts = list(_build_left_limb_mesh_parts(bones))
    right_parts = [
        _MeshPart(bone.replace(".L", ".R"), material, rings[:, ::-1] * MIRROR_SCALE)
        for bone, material, rings in left_parts
    ]
    parts = [*_build_trunk_mesh_parts(), *left_parts, *right_parts]
    surfaces = [_Surface(bone, material, *_convert_vertex_rings_to_mesh(rings)) for bone, material, rings in parts]
    body = _create_skinned_object("Mannequin Body", armature, surfaces, materials)
    return body, _create_mannequin_head_mesh(armature, materials)


def _create_mannequin_head_mesh(armature: Object, materials: dict[str, Material]) -> Object:
    rings = _loft_vertical_profile_to_rings(_HEAD_PROFILE, 2)
    skin = _Surface("head", "Wood", *_convert_vertex_rings_to_mesh(rings))
    features = [
        _Surface("head", material, points.reshape(-1, 3), _list_grid_quad_indices(*points.shape[:2]))
        for material, points in build_facial_feature_meshes(rings, {})
    ]
    head = _create_skinned_object("Mannequin Head", armature, [skin, *features], materials)
    head.shape_key_add(name="Basis")
    for name in SHAPE_NAMES:
        feature_vertices = [patch.points.reshape(-1, 3) for patch in build_facial_feature_meshes(rings, {name: 1})]
        vertices = lower_chin_vertices(np.concatenate([skin.vertices, *feature_vertices]), {name: 1})
        key = head.shape_key_add(name=name, from_mix=False)
        key.data.foreach_set("co", vertices.ravel().tolist())
        key.value = 0
    return head


def _create_skinned_object(
    name: str, armature: Object, surfaces: list[_Surface], materials: dict[str, Material]
) -> Object:
    vertex_offsets = np.cumsum([0, *(len(surface.vertices) for surface in surfaces)]).tolist()
    faces = [
        [offset + index for index in face]
        for offset, surface in zip(vertex_offsets, surfaces, strict=False)
        for face in surface.faces
    ]
    mesh = bpy.data.meshes.new(name)
    obj = bpy.data.objects.new(mesh.name, mesh)
    mesh.from_pydata(np.concatenate([surface.vertices for surface in surfaces]).tolist(), [], faces)
    mesh.shade_smooth()
    material_names = list(dict.fromkeys(surface.material for surface in surfaces))
    for material_name in material_names:
        mesh.materials.append(materials[material_name])
    material_indices = [material_names.index(surface.material) for surface in surfaces for _ in surface.faces]
    mesh.polygons.foreach_set("material_index", material_indices)
    for surface, start, end in zip(surfaces, vertex_offsets, vertex_offsets[1:], strict=False):
        group = obj.vertex_groups.get(surface.bone) or obj.vertex_groups.new(name=surface.bone)
        group.add(range(start, end), 1.0, "REPLACE")
    obj.parent = armature
    cast("ArmatureModifier", obj.modifiers.new("Armature", "ARMATURE")).object = armature
    return obj


def _list_grid_quad_indices(row_count: int, column_count: int) -> list[list[int]]:
    grid = np.arange(row_count * column_count).reshape(row_count, column_count)
    return np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], -1).reshape(-1, 4).tolist()


def _build_trunk_mesh_parts() -> Iterator[_MeshPart]:
    for bone, profile in _TRUNK_PROFILES.items():
        exponent = 2.5 if bone in ("hips", "chest") else 2
        yield _MeshPart(bone, _MATERIAL_BY_BONE.get(bone, "Wood"), _loft_vertical_profile_to_rings(profile, exponent))
    yield _MeshPart("spine", "Shirt", _loft_vertical_profile_to_rings(_WAIST_PROFILE, 2.3))
    yield _MeshPart("head", "Wood", _loft_vertical_profile_to_rings(_NOSE_PROFILE, 2))
    hair_start, hair_end = np.array([0, 0.003, 1.672]), np.array([0, 0.058, 1.772])
    yield _MeshPart(
        "head", "Joint", _loft_profile_to_vertex_rings(_HAIR_PROFILE, hair_start, hair_end, _X_AXIS, point_count=32)
    )


def _build_left_limb_mesh_parts(bones: dict[str, MannequinBone]) -> Iterator[_MeshPart]:
    for name, (radius_m, profile) in _LIMBS.items():
        bone = bones[f"{name}.L"]
        limb = _loft_profile_to_vertex_rings(
            profile, bone.head, bone.tail, bone.axes[:, 0], exponent=3 if name == "hand" else 2
        )
        yield _MeshPart(f"{name}.L", _MATERIAL_BY_BONE.get(name, "Joint"), _build_ellipsoid(bone.head, radius_m))
        yield _MeshPart(f"{name}.L", _MATERIAL_BY_BONE.get(name, "Wood"), limb)
    for finger, base_radius_m in _FINGER_RADII_M.items():
        for number in (1, 2, 3):
            name = f"{finger}.0{number}.L"
            bone = bones[name]
            head_radius_m, tail_radius_m = base_radius_m * 0.9 ** (number - 1), base_radius_m * 0.9**number
            radii = [(0.06, head_radius_m), (0.3, 1.06 * head_radius_m), (0.75, tail_radius_m), (0.96, tail_radius_m)]
            if number == 3:
                radii.append((1.2, tail_radius_m / 2))
            profile = [(fraction, radius_m, radius_m, 0) for fraction, radius_m in radii]
            yield _MeshPart(name, "Joint", _build_ellipsoid(bone.head, 0.86 * head_radius_m, point_count=8))
            yield _MeshPart(
                name,
                "Wood",
                _loft_profile_to_vertex_rings(profile, bone.head, bone.tail, bone.axes[:, 0], point_count=10),
            )
    foot = bones["foot.L"]
    heel, toe = foot.head * [1, 1, 0] + [-0.01, 0.055, 0], foot.tail * [1, 1, 0] + [0.005, -0.04, 0]
    yield _MeshPart("foot.L", "Wood", _build_ellipsoid(foot.head, 0.031))
    yield _MeshPart("foot.L", "Joint", _loft_profile_to_vertex_rings(_FOOT_PROFILE, heel, toe, -_X_AXIS, exponent=2.8))
    ear = _build_ellipsoid(np.array([0.077, 0.004, 1.645]), np.array([0.009, 0.015, 0.025]))
    yield _MeshPart("head", "Wood", ear)


def _loft_vertical_profile_to_rings(profile: Profile, exponent: float) -> Array:
    return _loft_profile_to_vertex_rings(profile, np.zeros(3), np.array([0, 0, 1.0]), _X_AXIS, exponent, point_count=32)


def _loft_profile_to_vertex_rings(
    profile: Profile, start: Array, end: Array, x_axis: Array, exponent: float = 2, point_count: int = 20
) -> Array:
    """Return superelliptic rings along `profile`, which is capped at both ends and smoothed by Chaikin's algorithm."""
    pole_mask = np.array([1, 0, 0, 1])
    sections = np.array([pole_mask * profile[0], *profile, pole_mask * profile[-1]])
    for _ in range(2 if point_count > 10 else 1):
        cuts = np.stack([3 * sections[:-1] + sections[1:], sections[:-1] + 3 * sections[1:]], 1) / 4
        sections = np.array([sections[0], *cuts.reshape(-1, 4), sections[-1]])
    angles = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    circle = np.stack([np.cos(angles), -np.sin(angles)])
    x, z = circle / np.linalg.norm(circle, exponent, axis=0)
    fractions, half_widths, half_depths, z_offsets = sections.T[..., None]
    xz_axes = build_orthonormal_frame(x_axis, end - start)[:, ::2]
    centers = start + fractions[..., None] * (end - start)
    return centers + np.stack([half_widths * x, half_depths * z + z_offsets], -1) @ xz_axes.T


def _build_ellipsoid(center: Array, radii_m: float | Array, point_count: int = 20) -> Array:
    polar = np.linspace(np.pi, 0, point_count // 2 + 1)[:, None]
    azimuth = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    sphere = np.broadcast_arrays(np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar))
    return center + radii_m * np.stack(sphere, -1)


def _convert_vertex_rings_to_mesh(rings: Array) -> tuple[Array, list[list[int]]]:
    """Return vertices and faces. Each pole becomes a single vertex, so its faces are triangles."""
    ring_count, point_count = rings.shape[:2]
    last_index = (ring_count - 2) * point_count + 1
    indices = (np.arange(ring_count * point_count) - point_count + 1).clip(0, last_index).reshape(ring_count, -1)
    next_indices = np.roll(indices, -1, 1)
    quads = np.stack([indices[:-1], next_indices[:-1], next_indices[1:], indices[1:]], -1).reshape(-1, 4).tolist()
    return rings.reshape(-1, 3)[point_count - 1 : 1 - point_count], [list(dict.fromkeys(quad)) for quad in quads]
