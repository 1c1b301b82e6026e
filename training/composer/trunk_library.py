"""Chest and head motion cut from recorded conversation: accents that mark a stress, and postures for a phrase."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from ...core.errors import CospeechError
from ...core.types import Array
from .channels import CHEST, HEAD, TRUNK_MIRROR, BodyChannels
from .curves import COMPOSER_FPS, ChannelCurve, apply_smoothstep

_ACCENT_TIMES_S = np.arange(-18, 22) / COMPOSER_FPS
_MIN_NOD_RAD = np.radians(2.0)
_MAX_CHEST_RMS_RAD = np.radians(24)
"""Clips beyond this turn on the spot or double over, which conversation does not."""
_PHRASE_FRAMES = round(1.5 * COMPOSER_FPS)
_POSTURE_RMS_RAD = np.radians([3.8, 3.3, 5.4, 5.2, 5.4, 8.0])
"""The RMS of each trunk channel over the phrase postures. The clips give their shapes and correlations."""


@dataclass(frozen=True, eq=False)
class TrunkLibrary:
    """Recorded trunk motion, with each item's mirror image."""

    accents: list[ChannelCurve]
    """Additive layers that start and end at zero, with the lowest point of a nod at time 0 and a peak of 1."""
    posture_pairs: Array
    """Pairs x 2 x `TRUNK_SIZE`: offsets from a clip's mean posture, a phrase apart."""

    @classmethod
    def build_trunk_library_from_motions(cls, bodies: list[BodyChannels]) -> Self:
        """Raise `CospeechError` if `bodies` contain no nod or no phrase of usable trunk motion."""
        tracks = [body.trunk - body.trunk.mean(0) for body in bodies if len(body.trunk) > 2 * _PHRASE_FRAMES]
        tracks = [track for track in tracks if _compute_rms(track[:, CHEST]) < _MAX_CHEST_RMS_RAD]
        tracks += [track * TRUNK_MIRROR for track in tracks]
        accents = [accent for track in tracks for accent in _extract_trunk_motion_around_nods(track)]
        if not accents:
            raise CospeechError(
                "The motion library needs standing talk or listen clips of 3 s or more in which the head nods: "
                f"found {len(tracks) // 2} such clips and no nod."
            )
        pairs = np.concatenate([_extract_trunk_posture_pairs(track) for track in tracks])
        return cls(accents, pairs * _POSTURE_RMS_RAD / np.sqrt(np.square(pairs).mean((0, 1))))


def _compute_rms(track: Array) -> float:
    return float(np.sqrt(np.square(track).sum(1).mean()))


def _extract_trunk_motion_around_nods(track: Array) -> list[ChannelCurve]:
    """Return the high-pass-filtered trunk motion around each nod in which the nod is the largest movement."""
    detail = gaussian_filter1d(track, 1.0, axis=0) - gaussian_filter1d(track, 0.4 * COMPOSER_FPS, axis=0)
    offsets = np.round(_ACCENT_TIMES_S * COMPOSER_FPS).astype(int)
    taper = apply_smoothstep(
        np.minimum(_ACCENT_TIMES_S - _ACCENT_TIMES_S[0], _ACCENT_TIMES_S[-1] - _ACCENT_TIMES_S) / 0.4
    )
    bow = detail[:, CHEST.start] + detail[:, HEAD.start]
    accents: list[ChannelCurve] = []
    for frame in find_peaks(bow, height=_MIN_NOD_RAD, distance=COMPOSER_FPS // 2)[0]:
        if -offsets[0] <= frame < len(track) - offsets[-1]:
            values = detail[frame + offsets] * taper[:, None] / bow[frame]
            if np.abs(values).max() < 1.3:
                accents.append(ChannelCurve(_ACCENT_TIMES_S, values))
    return accents


def _extract_trunk_posture_pairs(track: Array) -> Array:
    """Each clip is standardized and soft-limited, so that acted clips do not outweigh quiet ones."""
    smooth = gaussian_filter1d(track, 0.25 * COMPOSER_FPS, axis=0)
    standardized = 1.8 * np.tanh(smooth / (smooth.std(0) + np.radians(0.5)) / 1.8)
    starts = np.arange(0, len(track) - _PHRASE_FRAMES, COMPOSER_FPS // 2)
    return np.stack([standardized[starts], standardized[starts + _PHRASE_FRAMES]], 1)
