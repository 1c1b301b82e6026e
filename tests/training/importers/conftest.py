import wave

import numpy as np
import pytest
from cospeech.core import ted
from cospeech.core.motion import Motion
from cospeech.core.skeleton import FPS, NEUTRAL_POSE, normalize_vectors
from cospeech.retarget.bvh import write_bvh


@pytest.fixture(scope="session")
def waving_vectors():
    """Four seconds in which the left forearm points forwards and waves, and the right arm hangs."""
    vectors = np.repeat(ted.reduce_to_ted_gesture_skeleton(NEUTRAL_POSE)[None], 4 * FPS + 1, 0)
    vectors[:, 5] = (0.2, -1, 0)
    vectors[:, 5, 2] = 0.5 * np.sin(np.arange(len(vectors)) / 4)
    return ted.expand_ted_pose_to_full_skeleton(normalize_vectors(vectors))


@pytest.fixture(scope="session")
def bvh_text(waving_vectors, tmp_path_factory):
    path = tmp_path_factory.mktemp("bvh") / "waving.bvh"
    write_bvh(Motion(waving_vectors), path)
    return path.read_text()


@pytest.fixture
def write_input(tmp_path, bvh_text):
    """Write a file in the input directory: a modulated tone for a .wav, else `content` or the waving take's BVH."""

    def write_input_file(name, content=None, duration_s=4.0, gain=0.3):
        path = tmp_path / "takes" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() != ".wav":
            path.write_bytes((content or bvh_text).encode())
            return path
        times_s = np.arange(round(16000 * duration_s)) / 16000
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes((32767 * gain * np.sin(900 * times_s) * np.sin(6 * times_s)).astype("<i2").tobytes())
        return path

    return write_input_file


@pytest.fixture
def run_import(tmp_path):
    """Import the files of `write_input`, and return the corpus and the report."""
    from cospeech.training.importers.prepare import import_recordings_into_corpus

    return lambda **options: import_recordings_into_corpus(
        tmp_path / "takes", tmp_path / "corpus", transcribe=False, **options
    )


@pytest.fixture
def measure_angles_deg():
    def compute_angles_deg(first, second):
        cosines = (normalize_vectors(first.astype(float)) * normalize_vectors(second)).sum(-1)
        return np.degrees(np.arccos(cosines.clip(-1, 1)))

    return compute_angles_deg
