"""Synthetic facial motion, for tests with and without Blender."""

import numpy as np
from cospeech.core.face import (
    ARKIT_MOUTH_CHANNELS,
    FACE_CHANNELS,
    VISEME_CHANNELS,
    FaceMotion,
    convert_visemes_to_arkit,
)


def make_face_motion(tracks, fps=24):
    """Return all channels, with `tracks` by name, and with the ARKit mouth that equals their visemes."""
    frame_count = max(map(len, tracks.values()))
    values = np.stack([tracks.get(channel, np.zeros(frame_count)) for channel in FACE_CHANNELS], 1).astype(float)
    arkit_columns = [FACE_CHANNELS.index(channel) for channel in ARKIT_MOUTH_CHANNELS]
    values[:, arkit_columns] += convert_visemes_to_arkit(values[:, : len(VISEME_CHANNELS)])
    return FaceMotion(fps, FACE_CHANNELS, values)


def make_babble(seed=0, seconds=6, fps=60):
    """Return an open mouth that closes for single frames, with blinks and a final pause, and both events' times."""
    rng, times_s = np.random.default_rng(seed), np.arange(seconds * fps) / fps
    closure_times_s, blink_times_s = (
        np.round(np.cumsum(rng.uniform(*interval_s, 10 * seconds)) * fps) / fps
        for interval_s in ((0.17, 0.5), (0.8, 2))
    )
    closure_times_s, blink_times_s = (times[times < seconds - 1.4] for times in (closure_times_s, blink_times_s))

    def make_pulses(peak_times_s, half_width_s):
        return np.interp(abs(times_s[:, None] - peak_times_s).min(1), (0, half_width_s), (1, 0))

    closure, blink = make_pulses(closure_times_s, 0.05), make_pulses(blink_times_s, 0.08)
    vowel = (1 - closure) * np.interp(times_s, (0, 0.1, seconds - 1.2, seconds - 1), (0, 1, 1, 0))
    tracks = {"viseme_PP": closure, "viseme_aa": vowel, "eyeBlinkLeft": blink, "eyeBlinkRight": blink}
    return make_face_motion(tracks, fps), closure_times_s, blink_times_s
