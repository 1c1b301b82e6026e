"""Contact sheets for visual inspection of a motion: a grid of frames, each captioned with its words."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont
from scipy.spatial.transform import Rotation

from ..core.files import write_atomically
from ..core.lower_body import HIPS, LEG_JOINTS
from ..core.motion import Motion
from ..core.skeleton import (
    FINGERS,
    JOINT_INDEX,
    SIDES,
    compute_head_rotation_matrices,
    compute_palm_normals,
    convert_bone_vectors_to_joints,
)
from ..core.speech import Word
from ..core.types import Array

_CELL_WIDTH = 320
_UPPER_BODY_FRAMING, _FULL_BODY_FRAMING = (300, 174), (480, 440)
"""The height of a cell and the row of the origin, in pixels."""
_CAPTION_HEIGHT = 40
_FONT_PATH = Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
"""Covers Latin, Greek and Cyrillic. Pillow's own font has no accented letters."""
_SUPERSAMPLING = 2
_PIXELS_PER_M = 235 * _SUPERSAMPLING
# The camera is slightly to one side and above, so that a reach towards the listener is visible.
_VIEW_ROTATION = Rotation.from_euler("zx", [20, 8], degrees=True).as_matrix()
_BACKGROUND_COLOR, _FOREGROUND_COLOR, _SECONDARY_TEXT_COLOR = "#f6f4ef", "#22262b", "#8b9097"
_TORSO_COLOR, _SKIN_COLOR, _PALM_COLOR = "#c5cad1", "#e9c39b", "#f08f7e"
_ARM_COLORS = {"L": "#4c84c4", "R": "#58a279"}
_LEG_COLORS = {"L": "#9db4d0", "R": "#a3c2b0"}


def filmstrip(
    motion: Motion, path: str | Path, times_s: Sequence[float] | None = None, words: bool = True, columns: int = 6
) -> None:
    """Draw the skeleton at `times_s`, or at 24 evenly spaced times. A palm is pink when it faces the camera.

    A motion with a lower body is drawn as a full figure, on which a lifted foot is pink.
    """
    last_frame = len(motion.vectors) - 1
    if times_s is None:
        times_s = [float(frame) / motion.fps for frame in np.unique(np.linspace(0, last_frame, 24).round())]
    images = [_render_pose_to_image(motion, min(max(round(time_s * motion.fps), 0), last_frame)) for time_s in times_s]
    write_contact_sheet(images, times_s, motion.words if words else (), path, columns)


def write_contact_sheet(
    images: Sequence[Image.Image], times_s: Sequence[float], words: Sequence[Word], path: str | Path, column_count: int
) -> None:
    """Tile `images` of equal size. Each is captioned with its time, and the current word between its neighbours."""
    width, height = images[0].width, images[0].height + _CAPTION_HEIGHT
    row_count = -(-len(images) // column_count)
    sheet = Image.new("RGB", (width * min(column_count, len(images)), height * row_count), _BACKGROUND_COLOR)
    small_font, large_font = (ImageFont.truetype(_FONT_PATH, size) for size in (12, 17))
    for index, (image, time_s) in enumerate(zip(images, times_s, strict=True)):
        cell = Image.new("RGB", (width, height), _BACKGROUND_COLOR)
        cell.paste(image)
        draw = ImageDraw.Draw(cell)
        draw.text((5, 4), f"{time_s:.2f} s", _SECONDARY_TEXT_COLOR, small_font)
        started_words = [word for word in words if word.start_s <= time_s]
        if started_words and time_s < started_words[-1].end_s + 0.15:
            center_x, baseline_y = width / 2, height - 16
            offset_x = large_font.getlength(started_words[-1].text) / 2 + 6
            previous_text = " ".join(word.text for word in started_words[-3:-1])
            next_text = " ".join(word.text for word in words[len(started_words) : len(started_words) + 2])
            draw.text((center_x, baseline_y), started_words[-1].text, _FOREGROUND_COLOR, large_font, "ms")
            draw.text((center_x - offset_x, baseline_y), previous_text, _SECONDARY_TEXT_COLOR, small_font, "rs")
            draw.text((center_x + offset_x, baseline_y), next_text, _SECONDARY_TEXT_COLOR, small_font, "ls")
        sheet.paste(cell, (index % column_count * width, index // column_count * height))
    with write_atomically(path) as temporary_path:
        sheet.save(temporary_path)


def _render_pose_to_image(motion: Motion, frame: int) -> Image.Image:
    """Render one frame orthographically, drawing the shapes from back to front (the painter's algorithm)."""
    vectors, lower_body = motion.vectors[frame], motion.lower_body
    cell_height, origin_row = _FULL_BODY_FRAMING if lower_body else _UPPER_BODY_FRAMING
    image = Image.new("RGB", (_CELL_WIDTH * _SUPERSAMPLING, cell_height * _SUPERSAMPLING), _BACKGROUND_COLOR)
    draw = ImageDraw.Draw(image)
    root = lower_body.root_transforms[frame] if lower_body else np.eye(4)
    vectors = vectors @ root[:3, :3].T
    joints = dict(zip(JOINT_INDEX, convert_bone_vectors_to_joints(vectors) + root[:3, 3], strict=True))
    draw_calls: list[tuple[float, Callable[[], None]]] = []

    def queue_shape_for_depth_sorted_draw(
        points: Sequence[Array], radius_m: float, color: str, depth_bias_m: float = 0.0
    ) -> None:
        view_points = np.array(points) @ _VIEW_ROTATION.T
        pixels = view_points[:, [0, 2]] * [_PIXELS_PER_M, -_PIXELS_PER_M] + [
            image.width / 2,
            origin_row * _SUPERSAMPLING,
        ]
        depth_m = view_points[:, 1].mean() + depth_bias_m
        draw_calls.append((depth_m, partial(_draw_rounded_shape, draw, pixels, radius_m * _PIXELS_PER_M, color)))

    hips = np.array([[0.09, 0.0, -0.2], [-0.09, 0.0, -0.2]])
    if lower_body:
        hips = lower_body.positions[frame, HIPS]
        legs = lower_body.positions[frame, LEG_JOINTS]
        for side, (hip, knee, ankle, toe), is_planted in zip(SIDES, legs, lower_body.foot_contacts[frame], strict=True):
            queue_shape_for_depth_sorted_draw([hip, knee], 0.06, _LEG_COLORS[side], 0.07)
            queue_shape_for_depth_sorted_draw([knee, ankle], 0.043, _LEG_COLORS[side], 0.06)
            heel, tip = ankle + (ankle - toe) * (0.25, 0.25, -1), toe + (toe - ankle) * (0.4, 0.4, 0)
            queue_shape_for_depth_sorted_draw(
                [heel, ankle, tip], 0.025, _SECONDARY_TEXT_COLOR if is_planted else _PALM_COLOR
            )
    shoulders = [0.7 * joints[f"shoulder.{side}"] + 0.3 * joints["neck"] - [0, 0, 0.045] for side in SIDES]
    queue_shape_for_depth_sorted_draw([*shoulders, *hips[::-1]], 0.055, _TORSO_COLOR, 0.06)
    head, head_frame = (joints["ear.L"] + joints["ear.R"]) / 2, compute_head_rotation_matrices(vectors)
    queue_shape_for_depth_sorted_draw([joints["neck"], head], 0.04, _SKIN_COLOR, 0.03)
    queue_shape_for_depth_sorted_draw(
        [head + head_frame @ [0, -0.015, 0.025], head + head_frame @ [0, -0.03, -0.03]], 0.08, _SKIN_COLOR
    )
    queue_shape_for_depth_sorted_draw(
        [joints["nose"], (joints["nose"] + joints["eye.L"] + joints["eye.R"]) / 3], 0.009, _PALM_COLOR
    )
    for side, palm_normal in zip(SIDES, compute_palm_normals(vectors), strict=True):
        queue_shape_for_depth_sorted_draw([joints[f"eye.{side}"]], 0.007, _FOREGROUND_COLOR)
        shoulder, elbow, wrist = (joints[f"{name}.{side}"] for name in ("shoulder", "elbow", "wrist"))
        queue_shape_for_depth_sorted_draw([shoulder, elbow], 0.036, _ARM_COLORS[side])
        queue_shape_for_depth_sorted_draw([elbow, wrist + 0.06 * (elbow - wrist)], 0.027, _ARM_COLORS[side])
        knuckles = [joints[f"{finger}1.{side}"] for finger in ("thumb", "index", "middle", "ring", "pinky")]
        queue_shape_for_depth_sorted_draw(
            [wrist, *knuckles], 0.011, _PALM_COLOR if (_VIEW_ROTATION @ palm_normal)[1] < 0 else _SKIN_COLOR
        )
        for finger in FINGERS:
            first, second, third = (joints[f"{finger}{segment}.{side}"] for segment in (1, 2, 3))
            queue_shape_for_depth_sorted_draw([first, second], 0.0075, _SKIN_COLOR)
            queue_shape_for_depth_sorted_draw(
                [second, third + 0.8 * (third - second)], 0.007, _SKIN_COLOR
            )  # the skeleton has no fingertips
    for _, draw_call in sorted(draw_calls, key=lambda item: -item[0]):
        draw_call()
    return image.reduce(_SUPERSAMPLING)


def _draw_rounded_shape(draw: ImageDraw.ImageDraw, points: Array, radius: float, color: str) -> None:
    """Draw a point, line or polygon, dilated by `radius` pixels and outlined."""
    vertices = [(float(x), float(y)) for x, y in points]
    for layer_radius, layer_color in ((radius + _SUPERSAMPLING, _FOREGROUND_COLOR), (radius, color)):
        draw.line([*vertices, vertices[0]], layer_color, round(2 * layer_radius))
        for vertex in vertices:
            draw.circle(vertex, layer_radius, layer_color)
    if len(vertices) > 2:
        draw.polygon(vertices, color)
