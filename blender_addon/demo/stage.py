"""A backdrop, three-point lighting and a camera for a character that stands at the origin and faces -Y."""

from collections.abc import Mapping, Sequence
from math import cos, pi, sin
from typing import cast

import bpy
from bpy.types import Camera, Light, Material, NodeSocketColor, NodeSocketFloat, Object, PointLight, Scene, SpaceView3D
from mathutils import Vector

from .. import compat

_BACKDROP_COLOR = (0.06, 0.17, 0.22)
_CHEST_LOCATION = (0, 0, 1.3)
_LIGHTS = {
    "Key": ((-2.2, -2.6, 2.8), 550, (1.0, 0.94, 0.86)),
    "Fill": ((2.8, -2.2, 1.5), 150, (0.85, 0.92, 1.0)),
    "Rim": ((1.6, 0.9, 2.9), 200, (1.0, 1.0, 1.0)),
}
"""Each light's location, power in watts, and colour."""
_SHOTS = {"full": ((-1.05, -4.5, 1.35), (0, 0, 0.86)), "medium": ((-0.45, -2.05, 1.58), (0, 0, 1.38))}
"""The camera's location and target: for the whole figure, and for the face with the hands."""


def create_material(name: str, color: tuple[float, float, float], roughness: float) -> Material:
    """Create a material with the same colour and roughness in solid shading and in renders."""
    material = bpy.data.materials.new(name)
    material.diffuse_color, material.roughness = cast("bpy.types.bpy_prop_array", (*color, 1)), roughness
    if not material.node_tree:
        material.use_nodes = True
    assert material.node_tree
    shader = next(node for node in material.node_tree.nodes if node.type == "BSDF_PRINCIPLED")
    cast("NodeSocketColor", shader.inputs["Base Color"]).default_value = material.diffuse_color
    cast("NodeSocketFloat", shader.inputs["Roughness"]).default_value = roughness
    return material


def add_backdrop_lights_and_camera(scene: Scene) -> None:
    """Add a backdrop, three lights and a camera, which becomes the scene's camera."""
    collection = bpy.data.collections.new("Stage")
    scene.collection.children.link(collection)
    collection.objects.link(_create_backdrop())
    for name, (location, power_w, color) in _LIGHTS.items():
        light = cast("PointLight", bpy.data.lights.new(name, "POINT"))
        light.energy, light.color, light.shadow_soft_size = power_w, color, 0.6
        collection.objects.link(create_object_aimed_at_target(light, location, _CHEST_LOCATION))
    camera = bpy.data.cameras.new("Camera")
    camera.lens, camera.sensor_fit = 50, "VERTICAL"  # the figure fits at any aspect ratio
    scene.camera = create_object_aimed_at_target(camera, *_SHOTS["full"])
    collection.objects.link(scene.camera)


def keyframe_camera_cuts(camera: Object, cuts: Mapping[int, str]) -> None:
    """Cut to the shot `full` or `medium` on each frame of `cuts`."""
    for frame, shot in sorted(cuts.items(), reverse=True):  # the first shot remains as the current pose
        _aim_object_at_target(camera, *_SHOTS[shot])
        for data_path in ("location", "rotation_euler"):
            camera.keyframe_insert(data_path, frame=frame)
    for fcurve in compat.get_fcurves(compat.ensure_animation_data(camera).action):
        for point in fcurve.keyframe_points:
            point.interpolation = "CONSTANT"


def create_object_aimed_at_target(data: Camera | Light, location: Sequence[float], target: Sequence[float]) -> Object:
    """Create an unlinked object for `data` at `location`, with its -Z axis pointing at `target`."""
    obj = bpy.data.objects.new(data.name, data)
    _aim_object_at_target(obj, location, target)
    return obj


def set_viewports_to_camera() -> None:
    """Switch every 3D view of every screen to the camera's view, and open its sidebar."""
    areas = [area for screen in bpy.data.screens for area in screen.areas if area.type == "VIEW_3D"]
    for area in areas:
        space = cast("SpaceView3D", area.spaces[0])
        assert space.region_3d
        space.region_3d.view_perspective, space.region_3d.view_camera_zoom = "CAMERA", 0
        space.show_region_ui = True


def enable_workbench_rendering(scene: Scene) -> None:
    """Select the Workbench engine, which renders many frames per second without a GPU."""
    assert scene.view_settings and scene.display
    # These two enums are dynamic, so the stubs list only their defaults.
    scene.render.engine = "BLENDER_WORKBENCH"  # pyright: ignore[reportAttributeAccessIssue]
    scene.view_settings.view_transform = "Standard"  # pyright: ignore[reportAttributeAccessIssue]
    scene.view_settings.exposure = 0.8
    scene.display.render_aa = "FXAA"


def _aim_object_at_target(obj: Object, location: Sequence[float], target: Sequence[float]) -> None:
    obj.location = location
    obj.rotation_euler = (Vector(target) - Vector(location)).to_track_quat("-Z", "Y").to_euler()


def _create_backdrop() -> Object:
    """Create a floor that curves up into a wall."""
    arc = [(1.2 + 1.5 * sin(index * pi / 24), 1.5 - 1.5 * cos(index * pi / 24)) for index in range(13)]
    profile = [(-5, 0), *arc, (2.7, 5)]
    mesh = bpy.data.meshes.new("Backdrop")
    faces = [(2 * row, 2 * row + 1, 2 * row + 3, 2 * row + 2) for row in range(len(profile) - 1)]
    mesh.from_pydata([(x, y, z) for y, z in profile for x in (-8, 8)], [], faces)
    mesh.shade_smooth()
    mesh.materials.append(create_material("Backdrop", _BACKDROP_COLOR, 0.9))
    backdrop = bpy.data.objects.new(mesh.name, mesh)
    backdrop.hide_select = True
    return backdrop
