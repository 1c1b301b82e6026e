from dataclasses import replace

import numpy as np
import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.lower_body import ANKLES, NEUTRAL_LOWER_BODY, compute_knee_flexion_rad
from cospeech.retarget.bvh import write_bvh
from cospeech.retarget.math import quaternions
from cospeech.tests.core.models.posture.conftest import generate_take
from cospeech.training.importers.bvh import read_bvh
from cospeech.training.importers.capture import convert_mocap_to_pose_tracks
from cospeech.training.importers.smplx import read_smplx
from cospeech.training.posture.recordings import LegRecording, normalize_leg_scale_and_origin

__all__ = ["generate_take"]


@pytest.fixture
def take(generate_take, waving_vectors, write_input):
    motion = generate_take(len(waving_vectors) / 15, "Energetic", vectors=waving_vectors)
    path = write_input("take.bvh")
    write_bvh(motion, path)
    return motion, path


def test_root_and_legs_of_a_bvh_reach_the_corpus(take, write_input, run_import):
    write_input("take.wav")
    (recording,) = run_import()[0].iter_corpus_recordings("train")
    expected = normalize_leg_scale_and_origin(take[0].lower_body.positions)[:60]
    assert np.ptp(expected[:, 0, 0]) > 0.02
    assert np.abs(recording.lower_body - expected).max() < 0.015
    assert np.ptp(recording.lower_body[:, ANKLES], axis=0).max() < 0.002


def test_legs_are_invariant_to_units_up_axis_and_a_static_parent_of_the_hips(take):
    capture = read_bvh(take[1])
    to_z_up = quaternions.convert_axis_angle_to_quaternion(np.array([1.0, 0, 0]), np.array([np.pi / 2]))
    variant = replace(
        capture,
        names=("Reference", *capture.names),
        parents=[-1, *(parent + 1 for parent in capture.parents)],
        offsets=np.concatenate([np.zeros((1, 3)), capture.offsets]) / 2.54,
        tips=np.concatenate([np.zeros((1, 3)), capture.tips]) / 2.54,
        rotations=np.concatenate([np.tile(to_z_up, (len(capture.rotations), 1, 1)), capture.rotations], 1),
        translations={1: capture.translations[0] / 2.54},
    )
    np.testing.assert_allclose(
        convert_mocap_to_pose_tracks(variant)[1], convert_mocap_to_pose_tracks(capture)[1], atol=1e-4
    )


def test_a_skeleton_without_legs_is_imported_without_them(take):
    capture = read_bvh(take[1])
    count = capture.names.index("LeftUpLeg")
    fields = {name: getattr(capture, name)[:count] for name in ("names", "parents", "offsets", "tips")}
    assert convert_mocap_to_pose_tracks(replace(capture, **fields, rotations=capture.rotations[:, :count]))[1] is None


def test_smplx_knees_and_translation_are_mapped(tmp_path):
    poses, translations = np.zeros((4, 55, 3)), np.outer(range(4), (0.1, 0, 0))
    poses[:, 4] = 0.5, 0, 0  # the left knee bends
    np.savez(tmp_path / "take.npz", poses=poses, trans=translations)
    _, positions = convert_mocap_to_pose_tracks(read_smplx(tmp_path / "take.npz"))
    flexion = compute_knee_flexion_rad(positions) - compute_knee_flexion_rad(NEUTRAL_LOWER_BODY)
    assert np.allclose(flexion, (0.5, 0), atol=1e-3)
    assert np.allclose(np.diff(positions[:, 0], axis=0), (0.1, 0, 0), atol=1e-4)
    np.savez(tmp_path / "take.npz", poses=poses, trans=translations[:2])
    with pytest.raises(CospeechError, match=r"`trans` has shape \(2, 3\)"):
        read_smplx(tmp_path / "take.npz")


@pytest.mark.parametrize(("name", "read_capture"), [("1_fufu_0_7_7.bvh", read_bvh), ("2_scott_0_1_1.npz", read_smplx)])
def test_real_speakers_stand_on_planted_feet(shared, name, read_capture):
    positions = convert_mocap_to_pose_tracks(read_capture(shared / "paired" / name))[1][::2]
    assert 0.85 < np.median(positions[:, 0, 2]) < 0.93
    assert np.median(positions[:, ANKLES[0], 0] - positions[:, ANKLES[1], 0]) > 0.08
    assert LegRecording(positions, np.zeros(0)).foot_contacts.mean() > 0.7
