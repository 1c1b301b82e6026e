"""The speaker styles of the bundled packs."""

from dataclasses import dataclass

WristPosition = tuple[float, float, float]
"""Outwards, backwards and up from the shoulder, in arm lengths."""


@dataclass(frozen=True)
class ComposerStyle:
    """The parameters that distinguish one composed speaker style."""

    description: str
    gesture_center: WristPosition
    """The centre of the gesture space."""
    reach: float
    """The factor on the distance of beats and gestures from the centre; 1 is as recorded."""
    beat_height: float
    """In arm lengths."""
    time_scale: float
    """The factor on every movement's duration."""
    min_beat_gap_s: float
    two_handed_fraction: float
    """The fraction of phrases performed with both hands."""
    head_only_fraction: float
    """The fraction of phrases performed with the hands at rest."""
    twist_rad: float
    """The preferred forearm twist; negative is palm up."""
    curl_rad: float
    """The preferred finger curl."""
    swivel_offset_rad: float
    rest_position: WristPosition
    trunk_gain: float
    """The factor on the amplitude of head and chest motion."""
    bow_deg: tuple[float, float]
    """The constant forward rotation of the chest and of the head."""
    shoulder_lift: float = 0.0
    """The constant upward offset of the shoulder vectors."""


_HANGING_POSITION = (0.11, -0.11, -0.965)

STYLES = {
    "Conversational": ComposerStyle(
        "Relaxed, everyday talk at waist height, with one hand or two",
        gesture_center=(0.22, -0.58, -0.34),
        reach=1.2,
        beat_height=0.37,
        time_scale=1.0,
        min_beat_gap_s=0.42,
        two_handed_fraction=0.58,
        head_only_fraction=0.0,
        twist_rad=-0.8,
        curl_rad=0.25,
        swivel_offset_rad=0.0,
        rest_position=_HANGING_POSITION,
        trunk_gain=1.0,
        bow_deg=(0.0, 0.0),
    ),
    "Presenter": ComposerStyle(
        "Wide, open palms held for an audience; the hands wait at the waist",
        gesture_center=(0.4, -0.56, -0.42),
        reach=1.2,
        beat_height=0.3,
        time_scale=1.12,
        min_beat_gap_s=0.55,
        two_handed_fraction=0.82,
        head_only_fraction=0.0,
        twist_rad=-1.4,
        curl_rad=0.0,
        swivel_offset_rad=0.05,
        rest_position=(-0.02, -0.42, -0.7),
        trunk_gain=1.0,
        bow_deg=(-2.0, -2.0),
    ),
    "Calm": ComposerStyle(
        "Few, slow and low movements with long holds",
        gesture_center=(0.17, -0.55, -0.54),
        reach=0.9,
        beat_height=0.28,
        time_scale=1.22,
        min_beat_gap_s=0.64,
        two_handed_fraction=0.55,
        head_only_fraction=0.03,
        twist_rad=0.6,
        curl_rad=0.25,
        swivel_offset_rad=0.0,
        rest_position=_HANGING_POSITION,
        trunk_gain=0.65,
        bow_deg=(-2.0, 0.0),
        shoulder_lift=-0.04,
    ),
    "Energetic": ComposerStyle(
        "Quick, high and large, with the whole upper body",
        gesture_center=(0.3, -0.56, -0.2),
        reach=1.45,
        beat_height=0.46,
        time_scale=0.9,
        min_beat_gap_s=0.38,
        two_handed_fraction=0.82,
        head_only_fraction=0.0,
        twist_rad=-0.4,
        curl_rad=0.0,
        swivel_offset_rad=0.2,
        rest_position=(0.2, -0.33, -0.85),
        trunk_gain=1.7,
        bow_deg=(1.0, -2.0),
    ),
    "Assertive": ComposerStyle(
        "Leans in and drives points home with chops, fists and a pointing finger",
        gesture_center=(0.1, -0.66, -0.42),
        reach=0.95,
        beat_height=0.34,
        time_scale=0.9,
        min_beat_gap_s=0.56,
        two_handed_fraction=0.25,
        head_only_fraction=0.0,
        twist_rad=0.0,
        curl_rad=1.0,
        swivel_offset_rad=0.32,
        rest_position=(0.22, -0.1, -0.93),
        trunk_gain=1.15,
        bow_deg=(7.0, -6.0),
    ),
    "Shy": ComposerStyle(
        "Small movements close to the body, with a lowered head and raised shoulders",
        gesture_center=(-0.01, -0.45, -0.48),
        reach=0.66,
        beat_height=0.25,
        time_scale=1.0,
        min_beat_gap_s=0.5,
        two_handed_fraction=0.42,
        head_only_fraction=0.06,
        twist_rad=-0.5,
        curl_rad=0.55,
        swivel_offset_rad=0.0,
        rest_position=(0.02, -0.2, -0.935),
        trunk_gain=0.75,
        bow_deg=(5.0, 13.0),
        shoulder_lift=0.13,
    ),
}
