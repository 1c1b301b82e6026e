import numpy as np
from cospeech.core import ted
from cospeech.core.skeleton import (
    ARM_VECTORS,
    NEUTRAL_POSE,
    VECTOR_INDEX,
    compute_head_rotation_matrices,
    compute_palm_normals,
    compute_palm_rotation_matrices,
    normalize_vectors,
)


def test_mean_pose_is_upright_with_forearms_forward_and_palms_inward():
    pose = ted.convert_pose_from_ted_gesture_format(ted.TED_GESTURE_MEAN)
    assert pose[VECTOR_INDEX["neck"], 2] > 0.99
    assert pose[VECTOR_INDEX["shoulder.L"], 0] > 0.9
    assert (pose[ARM_VECTORS[:, 1], 1] < -0.9).all()
    assert np.allclose(compute_head_rotation_matrices(pose), np.eye(3), atol=0.02)
    left, right = compute_palm_normals(pose)
    assert left[0] < -0.7 < 0.7 < right[0]


def test_ted_gesture_vectors_round_trip():
    ted_vectors = normalize_vectors(ted.TED_GESTURE_MEAN + np.random.default_rng(0).normal(0, 0.25, (200, 9, 3)))
    vectors = ted.convert_pose_from_ted_gesture_format(ted_vectors)
    assert np.allclose(np.linalg.norm(vectors, axis=-1), 1, atol=1e-4)
    assert np.allclose(ted.convert_pose_to_ted_gesture_format(vectors), ted_vectors, atol=1e-4)
    assert (np.sum(compute_palm_rotation_matrices(vectors)[..., 1] * vectors[:, ARM_VECTORS[:, 1]], -1) > 0.99).all()


def test_neutral_pose_round_trips():
    assert np.allclose(
        ted.expand_ted_pose_to_full_skeleton(ted.reduce_to_ted_gesture_skeleton(NEUTRAL_POSE)), NEUTRAL_POSE, atol=1e-4
    )


def test_head_rotation_round_trips():
    rotation = np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]])
    pose = NEUTRAL_POSE.copy()
    pose[VECTOR_INDEX["nose"] :] = NEUTRAL_POSE[VECTOR_INDEX["nose"] :] @ rotation.T
    assert np.allclose(
        compute_head_rotation_matrices(ted.expand_ted_pose_to_full_skeleton(ted.reduce_to_ted_gesture_skeleton(pose))),
        rotation,
        atol=0.15,
    )


def test_expressive_axes_have_x_to_the_left_y_down_and_z_behind():
    left, down, behind = ted.convert_from_ted_expressive_axes(np.eye(3))
    assert np.array_equal([left, down, behind], [[1, 0, 0], [0, 0, -1], [0, 1, 0]])
