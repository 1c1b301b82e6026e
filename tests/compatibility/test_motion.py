"""Motion files and packs of format 1 load, and the same inputs and seed give the motion that 0.1.0 gave."""

import json
from pathlib import Path

import cospeech
import numpy as np
import pytest
from cospeech.core.direction import Pin
from cospeech.core.gestures import TAGS
from cospeech.core.motion import Motion
from cospeech.core.speech import Tag

MOTION_CASES = json.loads((Path(__file__).parent / "format_1/expected.json").read_bytes())["motion_cases"]
VECTOR_TOLERANCE = 2e-3
"""The expected unit vectors are stored as float16, which rounds by up to 2.5e-4."""


def test_motion_file_loads_with_its_words_and_gestures(data_directory):
    motion = Motion.load(data_directory / "motion.npz")
    with np.load(data_directory / "motion.npz") as stored:
        np.testing.assert_allclose(motion.vectors, stored["vectors"], atol=1e-6)
        np.testing.assert_allclose(motion.positions, stored["positions"], atol=1e-5)
        np.testing.assert_allclose([(word.start_s, word.end_s) for word in motion.words], stored["word_times"])
    assert motion.fps == 15
    assert [word.text for word in motion.words] == ["Hello,", "and", "welcome!"]
    assert [tag.name for tag in motion.gestures] == ["greeting"]


def test_saved_motion_file_keeps_every_documented_key(data_directory, tmp_path):
    Motion.load(data_directory / "motion.npz").save(tmp_path / "saved.npz")
    with np.load(data_directory / "motion.npz") as stored, np.load(tmp_path / "saved.npz") as saved:
        assert set(stored) <= set(saved)
        assert saved["joints"].tolist() == stored["joints"].tolist()


def test_tag_indices_are_unchanged(expected):
    """Packs and corpora store tags by index, so new tags must be appended."""
    assert list(TAGS[: len(expected["tags"])]) == expected["tags"]


@pytest.mark.parametrize("case_name", [name for name in MOTION_CASES if not name.startswith(("seeg-", "gestran-"))])
def test_seed_gives_the_recorded_motion(case_name, data_directory, expected):
    """The bundled packs have other weights than in 0.1.0. The cases of the fixture packs must never change."""
    case, recorded = MOTION_CASES[case_name], np.load(data_directory / "expected_motion.npz")
    keywords = dict(case["keywords"], lower_body=False)
    if (data_directory / keywords["model"]).is_dir():
        keywords["model"] = data_directory / keywords["model"]
    keywords["tags"] = tuple(Tag(*tag) for tag in keywords.get("tags", ()))
    keywords["pins"] = tuple(Pin(frame, recorded["poses"][index]) for frame, index in keywords.get("pins", ()))
    if "rest_pose" in keywords:
        keywords["rest_pose"] = recorded["poses"][keywords["rest_pose"]]
    motion = cospeech.generate(data_directory / "line.flac", data_directory / "line.json", device="cpu", **keywords)
    np.testing.assert_allclose(motion.vectors[:: expected["frame_step"]], recorded[case_name], atol=VECTOR_TOLERANCE)
    assert [tag.name for tag in motion.gestures] == case["gestures"]
