import re
from dataclasses import replace

import numpy as np
import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.motion import Motion
from cospeech.core.skeleton import (
    ARM_VECTORS,
    HAND_VECTORS,
    NEUTRAL_POSE,
    VECTOR_INDEX,
    compute_head_rotation_matrices,
    compute_palm_normals,
    compute_palm_rotation_matrices,
    normalize_vectors,
)
from cospeech.retarget.math import quaternions
from cospeech.training.importers.bvh import read_bvh
from cospeech.training.importers.capture import convert_mocap_to_pose_tracks
from cospeech.training.importers.smplx import read_smplx
from cospeech.training.metrics.human_range import compute_wrist_statistics
from scipy.spatial.transform import Rotation


def convert_capture_to_vectors(capture):
    return convert_mocap_to_pose_tracks(capture)[0]


@pytest.fixture
def capture(write_input):
    return read_bvh(write_input("take.bvh"))


def test_a_bvh_round_trips(capture, waving_vectors, measure_angles_deg):
    assert capture.fps == 30
    assert measure_angles_deg(convert_capture_to_vectors(capture)[::2], waving_vectors).max() < 4


def test_vectors_are_invariant_to_names_units_up_axis_and_heading(capture, measure_angles_deg):
    rotations = capture.rotations.copy()
    heading = quaternions.convert_axis_angle_to_quaternion(
        np.array([0, 1.0, 0]), np.linspace(0, 2, len(rotations))[:, None]
    )
    rotations[:, 0] = quaternions.multiply_quaternions(
        quaternions.convert_axis_angle_to_quaternion(np.array([1.0, 0, 0]), np.array([np.pi / 2])), heading
    )
    names = tuple(f"joint{index}" for index in range(len(capture.names)))
    variant = replace(capture, names=names, offsets=capture.offsets / 100, tips=capture.tips / 100, rotations=rotations)
    assert measure_angles_deg(convert_capture_to_vectors(variant), convert_capture_to_vectors(capture)).max() < 0.5


def test_a_tilted_pelvis_under_an_upright_back_leaves_the_speaker_upright(capture, measure_angles_deg):
    tilt = quaternions.convert_axis_angle_to_quaternion(np.array([1.0, 0, 0]), np.array([0.3]))
    rotations = capture.rotations.copy()
    rotations[:, 0] = tilt
    rotations[:, 1] = quaternions.multiply_quaternions(quaternions.invert_quaternion(tilt), rotations[:, 1])
    tilted = replace(capture, rotations=rotations)
    assert measure_angles_deg(convert_capture_to_vectors(tilted), convert_capture_to_vectors(capture)).max() < 0.5


def test_an_axis_aligned_zero_pose_is_not_used_as_the_rest_pose(capture, measure_angles_deg):
    frames = Rotation.random(len(capture.names), random_state=0).as_quat()[:, [3, 0, 1, 2]]
    to_parent = quaternions.invert_quaternion(frames[capture.parents])
    to_parent[0] = quaternions.IDENTITY
    variant = replace(
        capture,
        offsets=quaternions.rotate_vectors(to_parent, capture.offsets),
        tips=quaternions.rotate_vectors(quaternions.invert_quaternion(frames), capture.tips),
        rotations=quaternions.multiply_quaternions(
            quaternions.multiply_quaternions(to_parent, capture.rotations), frames
        ),
    )
    assert measure_angles_deg(convert_capture_to_vectors(variant), convert_capture_to_vectors(capture)).max() < 3


@pytest.mark.parametrize(
    "edit_text",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n",
        lambda text: re.sub(r"\n\s*\{", " {", text),
        lambda text: text.replace("End Site", "End site").replace("Frames: ", "Frames:\t"),
        lambda text: text.replace("JOINT Left", "JOINT Bip01 L ").replace("JOINT Right", "JOINT Bip01 R "),
        lambda text: re.sub(r"Frame Time: \S+", "Frame Time: 0.033", text),
    ],
)
def test_bvh_dialects_of_other_programs_are_read(write_input, bvh_text, capture, edit_text):
    variant = read_bvh(write_input("variant.bvh", edit_text(bvh_text)))
    assert variant.fps == 30
    assert np.allclose(convert_capture_to_vectors(variant), convert_capture_to_vectors(capture), atol=1e-5)


@pytest.mark.parametrize(
    ("edit_text", "reason"),
    [
        (lambda text: "Hello", "not a BVH"),
        (lambda text: text[: len(text) // 2], "declares Frames=121"),
        (lambda text: text[:-40], "frames are damaged"),
        (lambda text: text.replace("}", "", 1), "braces"),
        (lambda text: text.replace(" Zposition", ""), "numbers in each frame"),
        (lambda text: text.replace("96.000 ", "nan "), "numbers in each frame"),
        (lambda text: re.sub(r"Frame Time: \S+", "Frame Time: 0", text), "Frame Time"),
    ],
)
def test_a_malformed_bvh_is_rejected_with_the_reason(write_input, bvh_text, edit_text, reason):
    with pytest.raises(CospeechError, match=reason):
        read_bvh(write_input("bad.bvh", edit_text(bvh_text)))


def test_a_thumb_whose_only_joint_is_at_the_wrist_gets_the_relaxed_shape(capture, measure_angles_deg):
    kept = [index for index, name in enumerate(capture.names) if not name.endswith(("Thumb2", "Thumb3"))]
    names = tuple(capture.names[index] for index in kept)
    variant = replace(
        capture,
        names=names,
        parents=[-1, *(kept.index(capture.parents[index]) for index in kept[1:])],
        offsets=capture.offsets[kept] * [["Thumb" not in name] for name in names],
        tips=capture.tips[kept],
        rotations=capture.rotations[:, kept],
    )
    thumbs, expected = (
        pose[HAND_VECTORS[:, -1]] @ compute_palm_rotation_matrices(pose)
        for pose in (convert_capture_to_vectors(variant)[0], NEUTRAL_POSE)
    )
    assert measure_angles_deg(thumbs, expected).max() < 1


def test_smplx_joints_axes_and_palms_are_mapped(tmp_path):
    poses = np.zeros((4, 55, 3))
    poses[:, 18] = 0, -np.pi / 2, 0  # the left elbow bends forward
    poses[:, 15] = 0, 0.5, 0  # the head turns to its left
    poses[:, 40] = 0, 0, 1.2  # the right index finger curls
    np.savez(tmp_path / "take.npz", poses=poses.reshape(4, -1), mocap_frame_rate=60)
    capture = read_smplx(tmp_path / "take.npz")
    pose = convert_capture_to_vectors(capture)[0]
    assert capture.fps == 60
    assert pose[ARM_VECTORS[0, 1], 1] < -0.95
    assert pose[ARM_VECTORS[1, 1], 0] < -0.95
    assert (compute_palm_normals(pose)[:, 2] < -0.95).all()
    assert np.allclose(-compute_head_rotation_matrices(pose)[:, 1], (np.sin(0.5), -np.cos(0.5), 0), atol=0.01)
    assert pose[VECTOR_INDEX["index2.R"], 2] < -0.85 < -0.1 < pose[VECTOR_INDEX["middle2.R"], 2]


def test_smpl_without_hands_is_rejected(tmp_path):
    np.savez(tmp_path / "take.npz", poses=np.zeros((4, 72)))
    with pytest.raises(CospeechError, match="165"):
        read_smplx(tmp_path / "take.npz")


@pytest.mark.parametrize(
    ("name", "read_capture", "speed", "spread"),
    [("1_fufu_0_7_7.bvh", read_bvh, 0.60, 0.44), ("2_scott_0_1_1.npz", read_smplx, 0.99, 0.38)],
)
def test_real_takes_keep_their_sides_facing_and_palms(shared, measure_angles_deg, name, read_capture, speed, spread):
    capture = read_capture(shared / "paired" / name)
    vectors = convert_capture_to_vectors(capture)
    joints = dict(
        zip(capture.names, capture.compute_world_transforms(capture.rotations)[..., :3, 3].swapaxes(0, 1), strict=True)
    )
    for side, prefix in enumerate(("Left", "Right")):
        elbow, wrist, index, pinky = (joints[prefix + bone] for bone in ("ForeArm", "Hand", "HandIndex1", "HandPinky1"))
        palm = normalize_vectors(np.cross(index - wrist, pinky - wrist)) * (-1, 1)[side]
        # The files have Y up, and heights do not depend on the heading.
        assert np.abs(vectors[:, ARM_VECTORS[side, 1], 2] - normalize_vectors(wrist - elbow)[:, 1]).mean() < 0.02
        assert np.abs(compute_palm_normals(vectors)[:, side, 2] - palm[:, 1]).mean() < 0.05
        bend = measure_angles_deg(normalize_vectors(index - wrist) + normalize_vectors(pinky - wrist), wrist - elbow)
        imported_bend = measure_angles_deg(
            compute_palm_rotation_matrices(vectors)[:, side, :, 1], vectors[:, ARM_VECTORS[side, 1]]
        )
        assert np.abs(imported_bend - bend).max() < 2
    assert (vectors[:, ARM_VECTORS[:, 1], 1].mean(0) < -0.2).all()
    assert ((vectors[:, HAND_VECTORS[:, 1, 2]] * compute_palm_normals(vectors)).sum(-1).mean(0) > 0.2).all()
    statistics = compute_wrist_statistics(Motion(vectors[::2]))
    assert (statistics["speed"], statistics["spread"]) == pytest.approx((speed, spread), rel=0.1)
