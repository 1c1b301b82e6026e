"""Unit quaternions as (..., 4) arrays in Blender's order (w, x, y, z). All functions broadcast over frames."""

import numpy as np

from ...core.skeleton import build_orthonormal_frame, normalize_vectors
from ...core.types import Array
from .vectors import compute_norms, cross_vectors, dot_vectors, split_vector_components, stack_vector_components

IDENTITY = np.array([1.0, 0.0, 0.0, 0.0])


def multiply_quaternions(a: Array, b: Array) -> Array:
    """Return the Hamilton product: the rotation that applies `b` first, then `a`."""
    (aw, ax, ay, az), (bw, bx, by, bz) = split_vector_components(a), split_vector_components(b)
    return stack_vector_components(
        aw * bw - ax * bx - ay * by - az * bz,
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
    )


def invert_quaternion(quaternion: Array) -> Array:
    """Return the conjugate, which is the inverse only for a unit quaternion."""
    return quaternion * np.array([1.0, -1.0, -1.0, -1.0])


def compute_local_rotation(parent: Array, rotation: Array) -> Array:
    """Express `rotation` in the frame of `parent`: `inverse(parent) * rotation`."""
    return multiply_quaternions(invert_quaternion(parent), rotation)


def compute_delta_rotation(start: Array, end: Array) -> Array:
    """Return the rotation that takes orientation `start` to `end`: `end * inverse(start)`."""
    return multiply_quaternions(end, invert_quaternion(start))


def rotate_vectors(quaternion: Array, vectors: Array) -> Array:
    """Apply `quaternion` to `vectors` of shape (..., 3)."""
    doubled_cross = 2 * cross_vectors(quaternion[..., 1:], vectors)
    return vectors + quaternion[..., :1] * doubled_cross + cross_vectors(quaternion[..., 1:], doubled_cross)


def transform_to_local_frame(frame: Array, vectors: Array) -> Array:
    """Express `vectors` in the axes of the quaternion `frame`, by applying its inverse."""
    return rotate_vectors(invert_quaternion(frame), vectors)


def convert_axis_angle_to_quaternion(axis: Array, angles: Array) -> Array:
    """`axis` has unit length. `angles` has shape (..., 1), in radians."""
    return stack_vector_components(np.cos(angles[..., 0] / 2), *split_vector_components(axis * np.sin(angles / 2)))


def compute_shortest_arc_quaternion(start: Array, end: Array) -> Array:
    """Return the smallest rotation that takes the unit vector `start` to the unit vector `end`."""
    w = 1 + 1e-9 + dot_vectors(start, end)[..., 0]
    return normalize_vectors(stack_vector_components(w, *split_vector_components(cross_vectors(start, end))))


def compute_rotation_angle(quaternion: Array) -> Array:
    """Return radians in [0, pi], shape (..., 1)."""
    return 2 * np.arctan2(compute_norms(quaternion[..., 1:]), abs(quaternion[..., :1]))


def scale_quaternion_angle(quaternion: Array, factor: float | Array) -> Array:
    """Multiply the rotation's angle by `factor`: slerp from the identity along the shorter arc."""
    angles = np.copysign(compute_rotation_angle(quaternion), quaternion[..., :1]) * factor
    return convert_axis_angle_to_quaternion(normalize_vectors(quaternion[..., 1:]), angles)


def compute_twist_angle(quaternion: Array, axis: Array) -> Array:
    """Return the twist about `axis` of the swing-twist decomposition: radians in [-pi, pi], shape (..., 1)."""
    w = quaternion[..., :1]
    return 2 * np.arctan2(dot_vectors(quaternion[..., 1:], axis) * np.copysign(1, w), abs(w))


def remove_quaternion_sign_flips(quaternions: Array) -> Array:
    """Put consecutive rows of a (frames, 4) array in the same hemisphere, with a positive mean `w`."""
    previous = np.concatenate([quaternions[:1], quaternions[:-1]])
    quaternions = quaternions * np.cumprod(np.copysign(1, dot_vectors(quaternions, previous)), axis=0)
    return quaternions * np.copysign(1, quaternions[:, 0].sum())


def change_rotation_basis(quaternion: Array, axes: Array) -> Array:
    """Express the same rotation in the basis whose axes are the columns of the 3 x 3 matrix `axes`."""
    return np.concatenate([quaternion[..., :1], quaternion[..., 1:] @ axes], -1)


def convert_axes_to_quaternion(x_hint: Array, y_axis: Array) -> Array:
    """Return the rotation whose Y axis is `y_axis` and whose X axis is the perpendicular closest to `x_hint`."""
    return _convert_matrix_columns_to_quat(*split_vector_components(build_orthonormal_frame(x_hint, y_axis)))


def convert_matrix_to_quaternion(matrices: Array) -> Array:
    """`matrices` is (..., 3, 3) or (..., 4, 4) and may be scaled. The Y axis, which runs along a bone, is preserved."""
    return convert_axes_to_quaternion(matrices[..., :3, 0], matrices[..., :3, 1])


def convert_quaternion_to_matrix(quaternion: Array) -> Array:
    """Return rotation matrices for column vectors, shape (..., 3, 3)."""
    return rotate_vectors(quaternion[..., None, :], np.eye(3)).swapaxes(-1, -2)


def convert_euler_to_quaternion(angles: Array, order: str) -> Array:
    """`angles` is (..., 3): X, Y, Z in radians. The first axis in `order` is applied first, as in Blender."""
    first, second, third = (
        convert_axis_angle_to_quaternion(np.eye(3)[axis], angles[..., axis, None]) for axis in map("XYZ".index, order)
    )
    return multiply_quaternions(third, multiply_quaternions(second, first))


def _convert_matrix_columns_to_quat(x: Array, y: Array, z: Array) -> Array:
    """Shepperd's method, on the columns of a rotation matrix."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = (
        split_vector_components(x),
        split_vector_components(y),
        split_vector_components(z),
    )
    wx, wy, wz, ab, ac, bc = yz - zy, zx - xz, xy - yx, xy + yx, xz + zx, yz + zy
    squares = (1 + xx + yy + zz, 1 + xx - yy - zz, 1 - xx + yy - zz, 1 - xx - yy + zz)
    rows = ((squares[0], wx, wy, wz), (wx, squares[1], ab, ac), (wy, ab, squares[2], bc), (wz, ac, bc, squares[3]))
    # Each row is a multiple of the quaternion. The one with the largest diagonal element is well conditioned.
    best_row = np.argmax(stack_vector_components(*squares), -1)
    return normalize_vectors(stack_vector_components(*(np.choose(best_row, row) for row in rows)))
