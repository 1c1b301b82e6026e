from dataclasses import replace

import numpy as np
import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.face import FaceMotion
from cospeech.core.lower_body import NEUTRAL_LOWER_BODY, LowerBodyMotion
from cospeech.core.motion import Motion
from cospeech.core.skeleton import NEUTRAL_POSE
from cospeech.core.speech import Tag, Word

MOTION = Motion(np.tile(NEUTRAL_POSE, (3, 1, 1)), words=(Word("größer!", 0, 0.1),), gestures=(Tag("big", 0, 0.1),))
_RNG = np.random.default_rng(0)
FULL_MOTION = replace(
    MOTION,
    lower_body=LowerBodyMotion(
        _RNG.random((3, 4, 4)), NEUTRAL_LOWER_BODY + _RNG.random((3, 1, 3)), np.array([[1, 1], [0, 1], [1, 0]], bool)
    ),
    face=FaceMotion(30, ("jawOpen", "viseme_PP"), _RNG.random((6, 2))),
)


def test_motion_file_has_documented_keys_and_round_trips(tmp_path):
    MOTION.save(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz", allow_pickle=False) as file:
        positions = dict(zip(file["joints"].tolist(), file["positions"][0], strict=True))
        assert (file["format"], file["fps"], file["vectors"].shape) == (2, 15, (3, 42, 3))
    assert positions["shoulder.L"][0] > 0 > positions["nose"][1]
    assert positions["neck"][2] > positions["spine"][2]
    loaded = Motion.load(tmp_path / "a.npz")
    assert (loaded.lower_body, loaded.face) == (None, None)
    assert (loaded.words, loaded.gestures) == (MOTION.words, MOTION.gestures)
    np.testing.assert_allclose(loaded.vectors, MOTION.vectors, atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"format": 3}, "newer"),
        ({"fps": 0}, "positive fps.*fps=0"),
        ({"vectors": np.ones((3, 9, 3))}, r"frames x 42 x 3.*\(3, 9, 3\)"),
        ({"vectors": np.full((3, 42, 3), np.nan)}, "not numbers"),
        ({"vectors": np.array([{}])}, "not a cospeech motion"),
    ],
)
def test_invalid_file_error_states_cause(tmp_path, overrides, expected_message):
    np.savez(tmp_path / "a.npz", **{"format": 1, "fps": 15, "vectors": MOTION.vectors} | overrides)
    with pytest.raises(CospeechError, match=expected_message):
        Motion.load(tmp_path / "a.npz")


def test_truncated_file_is_rejected(tmp_path):
    MOTION.save(tmp_path / "a.npz")
    content = (tmp_path / "a.npz").read_bytes()
    for length in range(0, len(content), 397):
        (tmp_path / "b.npz").write_bytes(content[:length])
        with pytest.raises(CospeechError, match="damaged"):
            Motion.load(tmp_path / "b.npz")


def test_lower_body_and_face_round_trip_under_documented_keys(tmp_path):
    FULL_MOTION.save(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz", allow_pickle=False) as file:
        assert file["lower_body_joints"].tolist()[:6] == ["pelvis", "hip.L", "knee.L", "ankle.L", "toe.L", "hip.R"]
        assert (file["foot_contacts"].dtype, file["face_fps"]) == (bool, 30)
    loaded = Motion.load(tmp_path / "a.npz")
    for name, expected in vars(FULL_MOTION.lower_body).items():
        np.testing.assert_allclose(getattr(loaded.lower_body, name), expected, atol=1e-6)
    assert (loaded.face.fps, loaded.face.channels) == (30, FULL_MOTION.face.channels)
    np.testing.assert_allclose(loaded.face.values, FULL_MOTION.face.values, atol=1e-6)


@pytest.mark.parametrize(
    ("key", "value", "expected_message"),
    [
        ("root_transforms", None, "root_transforms"),
        ("root_transforms", np.ones((2, 4, 4)), r"root_transforms of shape \(3, 4, 4\).*\(2, 4, 4\)"),
        ("lower_body_positions", np.full((3, 9, 3), np.inf), "lower_body_positions that are infinite"),
        ("foot_contacts", np.ones(3), "foot_contacts of shape"),
        ("face_fps", -1, "face_fps=-1"),
        ("face_values", np.ones((6, 3)), "face_values of shape"),
        ("face_values", np.ones((0, 2)), "face_values of shape"),
        ("face_values", np.float32(1), "damaged"),
    ],
)
def test_invalid_lower_body_or_face_error_states_cause(tmp_path, key, value, expected_message):
    FULL_MOTION.save(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as file:
        arrays = dict(file) | {key: value}
    np.savez(tmp_path / "b.npz", **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(CospeechError, match=expected_message):
        Motion.load(tmp_path / "b.npz")
