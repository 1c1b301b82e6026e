"""Compares the face model with Rhubarb Lip Sync, in Rhubarb's mouth shapes A to H and X."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from cospeech.core.face import VISEME_CHANNELS
from cospeech.core.models.face.sounds import SOUND_CLASSES
from cospeech.core.speech import SAMPLE_RATE
from cospeech.core.types import Array
from scipy.io import wavfile

SHAPES = "ABCDEFGHX"
SHAPE_RATE_HZ = 100
SHAPE_BY_VISEME = np.array([SHAPES.index(shape) for shape in "XAGBBBBBBEDCBEF"])
"""The index of the one shape that stands for each of `VISEME_CHANNELS`."""
assert len(SHAPE_BY_VISEME) == len(VISEME_CHANNELS)

_ACCEPTED_SHAPES_BY_SOUND = {
    "sil": "", "PP": "A", "FF": "G", "TH": "BF", "DD": "BF", "kk": "BCEFH", "CH": "BF", "SS": "BF", "nn": "BCEFH",
    "RR": "BEF", "aa": "CD", "E": "C", "I": "B", "O": "E", "U": "F", "uh": "BCD",
}  # fmt: skip
"""The shapes that Rhubarb's own rules choose for the phones of each class. For a plosive, those of its occlusion."""
IS_SHAPE_ACCEPTED = np.array([[shape in _ACCEPTED_SHAPES_BY_SOUND[name] for shape in SHAPES] for name in SOUND_CLASSES])
"""Sound classes x shapes."""
_MAX_SHIFT_STEPS = 10


def recognize_shapes_with_rhubarb(executable: Path, samples: Array) -> Array:
    """Run Rhubarb with its defaults and no text, and return an index into `SHAPES` at `SHAPE_RATE_HZ`."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "speech.wav")
        wavfile.write(path, SAMPLE_RATE, (samples / np.abs(samples).max() * 30_000).astype(np.int16))
        output = subprocess.check_output([executable, "--quiet", "--threads", "1", "--exportFormat", "json", path])
    cues = json.loads(output)["mouthCues"]
    starts = np.round([cue["start"] * SHAPE_RATE_HZ for cue in cues])
    steps = np.arange(len(samples) * SHAPE_RATE_HZ // SAMPLE_RATE)
    return np.array([SHAPES.index(cue["value"]) for cue in cues])[np.searchsorted(starts, steps, "right") - 1]


def shift_shapes_to_best_agreement(shapes: Array, sounds: Array) -> Array:
    """Shift `shapes` by up to 0.1 s to agree best with the teacher's `sounds`, so that no system's lead costs it."""
    candidates = (np.roll(shapes, shift) for shift in range(-_MAX_SHIFT_STEPS, _MAX_SHIFT_STEPS + 1))
    return max(candidates, key=lambda shifted: IS_SHAPE_ACCEPTED[sounds, shifted].sum())
