"""Beat motifs: for each variant of a style, the parameters that all beats of a phrase have in common."""

from dataclasses import dataclass

import numpy as np

from ...core.conditioning.conditions import VARIANT_COUNT
from ...core.skeleton import normalize_vectors
from ...core.types import Array
from .channels import BEND, CHEST, CURL, HEAD, SWIVEL, TWIST, WRIST
from .curves import ChannelCurve
from .repertoire import Repertoire
from .styles import ComposerStyle

_WIND_UP_DIRECTIONS = normalize_vectors(
    np.array([[0.0, 0.25, 1.0], [0.2, 0.3, 1.0], [-0.9, 0.3, 0.6], [0.0, 0.8, 0.7], [-0.4, 0.1, 1.0]])
)
"""From a beat's peak to its wind-up: upwards, slightly outwards, towards the midline, or towards the body."""


@dataclass(frozen=True, eq=False)
class BeatMotif:
    """The poses and the division between the hands of one phrase's beats."""

    start_pose: Array
    end_pose: Array
    """Successive beats interpolate from `start_pose` to `end_pose`. Both are `ARM_SIZE` channels."""
    wind_up_direction: Array
    lead_weight: float
    """1, or 0 if the hands stay at rest."""
    other_weight: float
    """The blend weight of the other arm: 1 mirrors the leading arm, 0 stays at rest."""
    other_offset: float
    """How far the other hand stays below and behind the leading hand, 0 to 1."""
    other_pose: Array
    """The arm from which the other hand takes its own orientation and shape."""
    other_gain: float
    """The size of the other hand's beat, relative to the leading hand's."""
    other_lag_s: float
    swaps_hands: bool
    """Whether the performer's non-dominant hand leads."""
    rest_offsets: Array
    """Side x `ARM_SIZE`: how resting arms and hands differ from the performer's rest pose during the phrase."""
    trunk_postures: Array
    """2 x `TRUNK_SIZE`: the posture of chest and head at the phrase's start and end."""
    trunk_accent: ChannelCurve
    """The recorded movement of head and chest that marks each stress."""


def sample_beat_gesture_motifs(
    style: ComposerStyle, repertoire: Repertoire, rng: np.random.Generator
) -> list[BeatMotif]:
    """Return one motif per variant. Beat poses are drawn by their similarity to the style's twist and curl."""
    beat_poses = repertoire.beat_poses
    twist_error = (beat_poses[:, TWIST] - style.twist_rad) / 0.9
    curl_error = (beat_poses[:, CURL].mean(1) - style.curl_rad) / 0.4
    weights = np.exp(-(np.square(twist_error) + np.square(curl_error))) + 1e-3
    poses = beat_poses[rng.choice(len(beat_poses), (VARIANT_COUNT, 2), p=weights / weights.sum())]
    poses[:, 1] = (poses[:, 0] + 2 * poses[:, 1]) / 3
    wrist_offsets = 0.6 * (poses[..., WRIST] - poses[..., WRIST].mean((0, 1)))
    wrist_offsets += rng.normal(size=(VARIANT_COUNT, 1, 3)) * [0.09, 0.03, 0.13]
    wrist_offsets += rng.normal(size=(VARIANT_COUNT, 1, 3)).clip(-1.5, 1.5) * [0.15, 0.05, 0.09] * np.array([[-1], [1]])
    poses[..., WRIST] = np.maximum(style.gesture_center + style.reach * wrist_offsets, [-0.08, -0.82, -0.8])
    poses[..., SWIVEL] += style.swivel_offset_rad
    poses[..., TWIST] += 0.35 * (style.twist_rad - poses[..., TWIST])
    for part in (CURL, BEND):  # the library has few fists, so a style with a high curl closes the hands further
        missing_curl = (style.curl_rad - poses[..., part].mean(-1, keepdims=True)).clip(0)
        poses[..., part] += 0.8 * missing_curl * (style.curl_rad > 0.7)
    quantiles = (np.arange(VARIANT_COUNT) + 0.5) / VARIANT_COUNT
    postures = rng.choice(repertoire.trunk.posture_pairs, VARIANT_COUNT)
    postures = (postures - postures.mean((0, 1))) * style.trunk_gain**0.7
    postures[..., HEAD] -= 0.3 * postures[..., CHEST]  # the head counter-rotates to keep facing the listener
    rest_offsets = rng.choice(repertoire.hanging_offsets, (VARIANT_COUNT, 2))
    accents = repertoire.trunk.accents
    return [
        BeatMotif(
            poses[index, 0],
            poses[index, 1],
            _WIND_UP_DIRECTIONS[index % len(_WIND_UP_DIRECTIONS)],
            lead_weight=float(quantile < 1 - style.head_only_fraction),
            other_weight=float(
                rng.uniform(0.8, 1) if quantile < style.two_handed_fraction else rng.choice([0.0, 0.0, 0.0, 0.5])
            ),
            other_offset=float(rng.uniform(0.25, 1)),
            other_pose=poses[index - 1, 0],
            other_gain=float(rng.uniform(0.35, 0.8)),
            other_lag_s=float(rng.uniform(0.04, 0.12)),
            swaps_hands=index % 3 == 1,
            rest_offsets=rest_offsets[index],
            trunk_postures=postures[index],
            trunk_accent=accents[rng.integers(len(accents))],
        )
        for index, quantile in enumerate(quantiles)
    ]
