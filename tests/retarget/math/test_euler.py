import numpy as np
import pytest
from cospeech.retarget.math.euler import convert_quaternions_to_euler
from scipy.spatial.transform import Rotation


def compute_angles_and_errors(rotations, order):
    angles = convert_quaternions_to_euler(np.roll(rotations.as_quat(), 1, 1), order)
    reconstructed = Rotation.from_euler(order.lower(), angles[:, ["XYZ".index(axis) for axis in order]])
    return np.degrees(angles), np.degrees((reconstructed * rotations.inv()).magnitude())


@pytest.mark.parametrize("order", ["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"])
def test_hinge_rotation_uses_one_channel_through_gimbal_lock(order):
    bend, axis = np.linspace(-150, 150, 61), np.eye(3)["XYZ".index(order[1])]
    angles, _ = compute_angles_and_errors(Rotation.from_rotvec(bend[:, None] * axis, degrees=True), order)
    np.testing.assert_allclose(angles, bend[:, None] * axis, atol=1e-6)
    irregular_path = Rotation.from_rotvec(0.7 * np.sin(np.linspace(0, 9, 90)[:, None] * (1, 1.3, 1.7)))
    assert compute_angles_and_errors(irregular_path, order)[1].max() < 1e-6


def test_angles_stay_bounded_on_a_path_that_circles_gimbal_lock():
    phases = np.linspace(0, 10 * np.pi, 400)
    path = Rotation.from_euler("yx", np.stack([90 - 40 * np.cos(phases), 12 * np.sin(phases)], 1), degrees=True)
    angles, errors = compute_angles_and_errors(path, "XYZ")
    assert np.abs(angles).max() < 150
    assert np.abs(np.diff(angles, axis=0)).max() < 60
    assert np.median(errors) < 1e-6
    assert errors.max() < 15
