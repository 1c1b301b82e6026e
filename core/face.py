"""Facial motion as blend shape weights, under ARKit's and Oculus's names."""

from dataclasses import dataclass

import numpy as np

from .types import Array

VISEME_CHANNELS = tuple(
    f"viseme_{name}" for name in ("sil", "PP", "FF", "TH", "DD", "kk", "CH", "SS", "nn", "RR", "aa", "E", "I", "O", "U")
)
"""Oculus's 15 visemes. They describe the whole mouth, as ARKit's jaw and mouth channels do: a face uses one set."""

# ARKit weights of each viseme at full strength. A name that ends in * stands for its Left and Right channels.
_ARKIT_WEIGHTS_BY_VISEME: dict[str, dict[str, float]] = {
    "sil": {},
    "PP": {"mouthPress*": 0.4, "mouthRollLower": 0.2, "mouthRollUpper": 0.15, "mouthShrugLower": 0.15},
    "FF": {"jawOpen": 0.06, "mouthRollLower": 0.65, "mouthUpperUp*": 0.35, "mouthShrugUpper": 0.2},
    "TH": {"jawOpen": 0.2, "mouthUpperUp*": 0.2, "mouthLowerDown*": 0.15, "tongueOut": 0.2},
    "DD": {"jawOpen": 0.14, "mouthUpperUp*": 0.15, "mouthLowerDown*": 0.25, "mouthStretch*": 0.1},
    "kk": {"jawOpen": 0.22, "mouthUpperUp*": 0.1, "mouthLowerDown*": 0.2, "mouthStretch*": 0.12},
    "CH": {"jawOpen": 0.07, "mouthFunnel": 0.55, "mouthPucker": 0.2, "mouthUpperUp*": 0.25, "mouthLowerDown*": 0.2},
    "SS": {"jawOpen": 0.04, "mouthUpperUp*": 0.22, "mouthLowerDown*": 0.35, "mouthStretch*": 0.2, "mouthSmile*": 0.1},
    "nn": {"jawOpen": 0.16, "mouthUpperUp*": 0.1, "mouthLowerDown*": 0.18, "mouthStretch*": 0.06},
    "RR": {"jawOpen": 0.14, "mouthFunnel": 0.3, "mouthPucker": 0.3, "mouthLowerDown*": 0.1},
    "aa": {"jawOpen": 0.62, "mouthUpperUp*": 0.15, "mouthLowerDown*": 0.3, "mouthStretch*": 0.08},
    "E": {"jawOpen": 0.36, "mouthUpperUp*": 0.2, "mouthLowerDown*": 0.35, "mouthStretch*": 0.28, "mouthSmile*": 0.12},
    "I": {"jawOpen": 0.18, "mouthUpperUp*": 0.22, "mouthLowerDown*": 0.35, "mouthStretch*": 0.3, "mouthSmile*": 0.22},
    "O": {"jawOpen": 0.4, "mouthFunnel": 0.55, "mouthPucker": 0.4},
    "U": {"jawOpen": 0.14, "mouthFunnel": 0.35, "mouthPucker": 0.85},
}


def _expand_names_to_left_and_right(*names: str) -> tuple[str, ...]:
    sided = (name.replace("*", side) for name in names for side in ("Left", "Right"))
    return tuple(dict.fromkeys(sided))


ARKIT_MOUTH_CHANNELS = _expand_names_to_left_and_right(
    "jawOpen", "mouthClose", *(name for weights in _ARKIT_WEIGHTS_BY_VISEME.values() for name in weights)
)
"""`mouthClose` closes the lips over an open jaw, so it never exceeds `jawOpen`."""
BLINK_CHANNELS = _expand_names_to_left_and_right("eyeBlink*")
GAZE_CHANNELS = _expand_names_to_left_and_right("eyeLookIn*", "eyeLookOut*", "eyeLookUp*", "eyeLookDown*")
"""Relative to the head. Left is the character's left, and In is towards the nose."""
GAZE_RANGE_RAD = float(np.radians(30))
"""The rotation of an eye at a gaze weight of 1."""
BROW_CHANNELS = _expand_names_to_left_and_right("browInnerUp", "browOuterUp*", "browDown*")
FACE_CHANNELS = (*VISEME_CHANNELS, *ARKIT_MOUTH_CHANNELS, *BLINK_CHANNELS, *GAZE_CHANNELS, *BROW_CHANNELS)
"""The channels that the face model generates, in order."""


def convert_visemes_to_arkit(visemes: Array) -> Array:
    """Convert ... x `VISEME_CHANNELS` weights to the same mouth in ... x `ARKIT_MOUTH_CHANNELS`."""
    matrix = np.zeros((len(VISEME_CHANNELS), len(ARKIT_MOUTH_CHANNELS)), np.float32)
    for viseme, weights in _ARKIT_WEIGHTS_BY_VISEME.items():
        for name, weight in weights.items():
            columns = [ARKIT_MOUTH_CHANNELS.index(channel) for channel in _expand_names_to_left_and_right(name)]
            matrix[VISEME_CHANNELS.index(f"viseme_{viseme}"), columns] = weight
    return visemes @ matrix


@dataclass(frozen=True, eq=False)
class FaceMotion:
    """Blend shape weights over time. Frame 0 is the start of the audio, and a channel that is absent is 0."""

    fps: float
    channels: tuple[str, ...]
    """ARKit's names, such as `jawOpen` and `eyeBlinkLeft`, and `VISEME_CHANNELS`."""
    values: Array
    """Frames x channels, from 0 to 1."""

    def get_face_channel_weights(self, name: str) -> Array:
        """Return one weight per frame: zeros if the channel is absent."""
        if name not in self.channels:
            return np.zeros(len(self.values), self.values.dtype)
        return self.values[:, self.channels.index(name)]
