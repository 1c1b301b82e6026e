"""Loads `names.toml` and `motions.toml`."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from ..mapping.names import tokenize_bone_name

REGIONS = ("mouth", "blink", "gaze", "brows")
"""The parts of a face. Each is animated through one system."""
SIDES = ("Left", "Right")

_SIDE_PLACEHOLDER = "{side}"
_SHORT_SIDES = {"left": "l", "right": "r"}


@cache
def load_face_toml_table(name: str) -> dict[str, Any]:
    """Parse the data file `name`.toml. The result is shared, so it must not be modified."""
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text("utf-8"))


def tokenize_face_name(name: str) -> list[str]:
    """Return the lowercase words and numbers of `name`, with the sides shortened to `l` and `r`."""
    return [_SHORT_SIDES.get(token, token) for token in tokenize_bone_name(name)]


def replace_side_placeholder(channel: str, side: str) -> str:
    """Replace the side placeholder in `channel`, if it has one, with `side`."""
    return channel.replace(_SIDE_PLACEHOLDER, side)


def expand_patterns_to_left_and_right(patterns: dict[str, str]) -> dict[str, str]:
    """Replace each entry that has the side placeholder with one for each side."""
    return {
        replace_side_placeholder(channel, side): replace_side_placeholder(pattern, side[0].lower())
        for channel, pattern in patterns.items()
        for side in SIDES
    }


def get_face_channel_mix_weights(name: str) -> dict[str, float]:
    """Return the weights of the `FaceMotion` channels in `name`, which is a mix or a channel."""
    return _load_face_channel_mixes().get(name, {name: 1.0})


@cache
def _load_face_channel_mixes() -> dict[str, dict[str, float]]:
    return {
        replace_side_placeholder(name, side): {
            replace_side_placeholder(channel, side): float(weight) for channel, weight in weights.items()
        }
        for name, weights in load_face_toml_table("motions")["mixes"].items()
        for side in SIDES
    }
