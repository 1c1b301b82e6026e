"""The mannequin's face: features that lie on the head's surface, as a function of blend shape weights.

Features are designed in the front view, as (x, z) in metres, and each has a height above the skin.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ...retarget.math.signals import apply_smoothstep


class _MouthShape(NamedTuple):
    """Lengths are in millimetres. The defaults are the mouth at rest."""

    half_width: float = 22
    upper_lift: float = 0
    lower_drop: float = 0
    jaw_drop: float = 0
    corner_lift: float = 3
    roundness: float = 0
    """0 gives pointed corners and 1 an ellipse."""
    lip_radius: float = 2.1
    protrusion: float = 0
    upper_teeth: float = 0
    lower_teeth: float = 0
    tongue: float = 0


_MOUTH_SHAPES = {
    "viseme_PP": _MouthShape(half_width=20.5, corner_lift=1, lip_radius=1.4, protrusion=0.6),
    "viseme_FF": _MouthShape(21, 4.2, 0, 0.5, 1, 0.3, 1.7, 0, 4.2, 0, 0),
    "viseme_TH": _MouthShape(21, 3, 4, 2, 2, 0.3, 2.1, 0, 2.8, 0, 4.2),
    "viseme_DD": _MouthShape(23, 3, 4, 2, 2, 0.4, 2, 0, 3, 2.2, 0),
    "viseme_kk": _MouthShape(23, 3, 6, 3, 2, 0.4, 2, 0, 3, 1.6, 2.6),
    "viseme_CH": _MouthShape(16, 4.5, 5, 1, 0.5, 0.9, 2.7, 4, 4.2, 4.2, 0),
    "viseme_SS": _MouthShape(25, 3.2, 3.6, 0.5, 2.5, 0.6, 1.9, 0, 3.3, 3, 0),
    "viseme_nn": _MouthShape(22, 2.6, 4.5, 2.5, 2, 0.4, 2.1, 0, 2.6, 0, 3.4),
    "viseme_RR": _MouthShape(15, 3, 4, 2, 1, 0.8, 2.6, 3, 2.6, 1, 0),
    "viseme_aa": _MouthShape(22, 4, 12, 9, 1, 0.8, 2, 0, 3.4, 0, 4.5),
    "viseme_E": _MouthShape(25, 3.5, 7.5, 5, 3, 0.5, 1.9, 0, 3.4, 1, 3.4),
    "viseme_I": _MouthShape(27.5, 3, 5.5, 2, 4, 0.4, 1.8, 0, 3.3, 2.2, 0),
    "viseme_O": _MouthShape(12.5, 5, 9.5, 6.5, -1, 1, 2.8, 3.5, 1.2, 0, 2.5),
    "viseme_U": _MouthShape(7, 3.2, 4.2, 2.5, -0.3, 1, 3.2, 6, 0, 0, 0),
}
_SIDE_SIGNS = {"Left": 1, "Right": -1}
_SIDED_SHAPES = ("eyeBlink", "eyeLookIn", "eyeLookOut", "eyeLookUp", "eyeLookDown", "browOuterUp", "browDown")
SHAPE_NAMES = (*_MOUTH_SHAPES, "browInnerUp", *(shape + side for shape in _SIDED_SHAPES for side in _SIDE_SIGNS))

_MM = 0.001
_MOUTH_HEIGHT_M = 1.592
_JAW_RANGE_M = (1.592, 1.574)
"""The heights between which the jaw's influence rises from 0 to 1."""
_EYE_CENTER_M = (0.031, 1.657)
_EYE_RADII_M = (0.0145, 0.0125)
_GAZE_RANGE_M = (0.0068, 0.0045)
_COLUMNS = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 17))
"""Positions across a feature, from -1 to 1, denser towards its corners."""
_ELLIPSE_HEIGHTS = np.sqrt((1 - _COLUMNS**2).clip(0))


class FacePatch(NamedTuple):
    """A grid of quads."""

    material: str
    points: Array
    """Rows x columns x 3."""


class _HeadSurface:
    """The front of a head that is lofted from horizontal elliptic `rings`, in ascending order."""

    def __init__(self, rings: Array) -> None:
        self._heights, self._half_widths = rings[:, 0, 2], rings[..., 0].max(1)
        self._fronts, self._backs = rings[..., 1].min(1), rings[..., 1].max(1)

    def project_points_onto_head_surface(self, x: Array, z: Array, lift_mm: float) -> Array:
        half_widths, fronts, backs = (
            np.interp(z, self._heights, values) for values in (self._half_widths, self._fronts, self._backs)
        )
        y = (fronts + backs + (fronts - backs) * np.sqrt((1 - (x / half_widths) ** 2).clip(0))) / 2
        return np.stack(np.broadcast_arrays(x, y - lift_mm * _MM, z), -1)

    def build_skin_grid_between_curves(self, x: Array, bottom: Array, top: Array, lift_mm: float) -> Array:
        """Return the grid that covers the skin between the curves `bottom` and `top`. `x` must ascend."""
        return self.project_points_onto_head_surface(x, np.linspace(bottom, top, 5), lift_mm)

    def build_elliptical_skin_patch(self, x: float, z: float, radii: tuple[float, float], lift_mm: float) -> Array:
        half_heights = radii[1] * _ELLIPSE_HEIGHTS
        return self.build_skin_grid_between_curves(x + radii[0] * _COLUMNS, z - half_heights, z + half_heights, lift_mm)


def build_facial_feature_meshes(head_rings: Array, weights: Mapping[str, float]) -> list[FacePatch]:
    """Return the features for the `weights` of `SHAPE_NAMES`, before `lower_chin_vertices`.

    Their topology is constant.
    """
    surface = _HeadSurface(head_rings)
    patches = list(_build_mouth_mesh_patches(surface, _blend_mouth_shapes(weights)))
    for side, sign in _SIDE_SIGNS.items():
        side_weights = {shape: weights.get(shape + side, 0.0) for shape in _SIDED_SHAPES}
        patches += _build_eye_mesh_patches(surface, sign, side_weights)
        patches.append(_build_eyebrow_mesh_patch(surface, sign, weights.get("browInnerUp", 0.0), side_weights))
    return patches


def lower_chin_vertices(vertices: Array, weights: Mapping[str, float]) -> Array:
    """Lower the chin, and with it the lower lip."""
    drops = _blend_mouth_shapes(weights).jaw_drop * _MM * apply_smoothstep(vertices[:, 2], *_JAW_RANGE_M)
    return vertices - np.outer(drops, (0, 0, 1))


def _blend_mouth_shapes(weights: Mapping[str, float]) -> _MouthShape:
    rest = np.array(_MouthShape())
    offsets = [weights.get(name, 0.0) * (np.array(shape) - rest) for name, shape in _MOUTH_SHAPES.items()]
    return _MouthShape(*(rest + np.sum(offsets, 0)).tolist())


def _build_mouth_mesh_patches(surface: _HeadSurface, shape: _MouthShape) -> Iterator[FacePatch]:
    x = shape.half_width * _MM * _COLUMNS
    profile = _ELLIPSE_HEIGHTS ** (2 - shape.roundness)
    middle = _MOUTH_HEIGHT_M + shape.corner_lift * _MM * _COLUMNS**2
    # The closed mouth keeps a thin dark line between the lips.
    top = middle + (0.3 + shape.upper_lift) * _MM * profile
    bottom = middle - (0.3 + shape.lower_drop) * _MM * profile
    lift_mm = 0.8 + shape.protrusion
    yield FacePatch("Mouth", surface.build_skin_grid_between_curves(x, bottom, top, lift_mm))
    tongue_top = np.minimum(bottom + shape.tongue * _MM * (1 - 2 * _COLUMNS**2).clip(0) ** 0.5, top)
    yield FacePatch("Tongue", surface.build_skin_grid_between_curves(x, bottom, tongue_top, lift_mm + 0.3))
    lower_edge = np.minimum(bottom + shape.lower_teeth * _MM * profile, top)
    yield FacePatch("White", surface.build_skin_grid_between_curves(x, bottom, lower_edge, lift_mm + 0.5))
    upper_edge = np.maximum(top - shape.upper_teeth * _MM * profile, bottom)
    yield FacePatch("White", surface.build_skin_grid_between_curves(x, upper_edge, top, lift_mm + 0.7))
    corner_radius = 0.35 + 0.65 * shape.roundness
    radii = shape.lip_radius * _MM * (corner_radius + (1 - corner_radius) * _ELLIPSE_HEIGHTS)
    for edge, direction, fullness in ((top, 1, 1.0), (bottom, -1, 1.15)):
        lip_radii = radii * (1 + (fullness - 1) * _ELLIPSE_HEIGHTS)
        centers = surface.project_points_onto_head_surface(
            x + lip_radii * _COLUMNS, edge + direction * lip_radii * _ELLIPSE_HEIGHTS, lift_mm - 0.4
        )
        normals = np.stack([_COLUMNS, np.zeros_like(x), direction * _ELLIPSE_HEIGHTS], -1)
        yield FacePatch(
            "Lips",
            _build_elliptical_tube_mesh(centers, normals, lip_radii, lip_radii + shape.protrusion * _MM)[::direction],
        )


def _build_eye_mesh_patches(surface: _HeadSurface, sign: int, weights: Mapping[str, float]) -> Iterator[FacePatch]:
    center_x, center_z = sign * _EYE_CENTER_M[0], _EYE_CENTER_M[1]
    yield FacePatch("White", surface.build_elliptical_skin_patch(center_x, center_z, _EYE_RADII_M, 0.5))
    iris_x = center_x + sign * _GAZE_RANGE_M[0] * (weights["eyeLookOut"] - weights["eyeLookIn"])
    iris_z = center_z + _GAZE_RANGE_M[1] * (weights["eyeLookUp"] - weights["eyeLookDown"])
    yield FacePatch("Iris", surface.build_elliptical_skin_patch(iris_x, iris_z, (0.0076, 0.008), 0.9))
    yield FacePatch("Ink", surface.build_elliptical_skin_patch(iris_x, iris_z, (0.0044, 0.0047), 1.2))
    yield FacePatch(
        "White", surface.build_elliptical_skin_patch(iris_x - 0.0026, iris_z + 0.003, (0.0016, 0.0016), 1.5)
    )
    x, half_heights = center_x + 1.05 * _EYE_RADII_M[0] * _COLUMNS, 1.05 * _EYE_RADII_M[1] * _ELLIPSE_HEIGHTS
    blink = weights["eyeBlink"]
    upper_edge = center_z + (0.66 - 1.06 * blink) * half_heights
    lower_edge = center_z + (-0.82 + 0.42 * blink) * half_heights
    yield FacePatch("Wood", surface.build_skin_grid_between_curves(x, upper_edge, center_z + half_heights, 2))
    yield FacePatch("Wood", surface.build_skin_grid_between_curves(x, center_z - half_heights, lower_edge, 1.7))
    yield FacePatch(
        "Ink",
        _build_round_tube_mesh(
            surface.project_points_onto_head_surface(x, upper_edge, 2), _MM * (0.4 + 0.7 * _ELLIPSE_HEIGHTS)
        ),
    )


def _build_eyebrow_mesh_patch(
    surface: _HeadSurface, sign: int, inner_up: float, weights: Mapping[str, float]
) -> FacePatch:
    outward = (1 + sign * _COLUMNS) / 2
    lift_mm = inner_up * (10 - 7 * outward) + weights["browOuterUp"] * (2 + 6 * outward)
    lift_mm -= weights["browDown"] * (6 - 4 * outward)
    z = 1.679 + _MM * (5 * np.sin(2.8 * outward) - outward + lift_mm)
    radii = _MM * (2.9 - 1.3 * outward) * _ELLIPSE_HEIGHTS**0.4
    return FacePatch(
        "Joint",
        _build_round_tube_mesh(
            surface.project_points_onto_head_surface(sign * 0.033 + 0.018 * _COLUMNS, z, 0.6), radii
        ),
    )


def _build_round_tube_mesh(centers: Array, radii: Array) -> Array:
    """Return a round tube along `centers`, which run towards +X."""
    return _build_elliptical_tube_mesh(
        centers, normalize_vectors(np.cross(np.gradient(centers, axis=0), (0, 1, 0))), radii, radii
    )


def _build_elliptical_tube_mesh(centers: Array, normals: Array, radii: Array, depths: Array) -> Array:
    """Sweep an ellipse with the semi-axes `radii` along `normals` and `depths` along Y."""
    angles = np.linspace(-np.pi, np.pi, 9)[:, None, None]
    return centers + np.sin(angles) * radii[:, None] * normals - np.cos(angles) * np.outer(depths, (0, 1, 0))
