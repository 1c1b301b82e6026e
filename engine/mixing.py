"""Mix a timeline's audio clips to the samples of `Speech`. Blender's own mixdown blocks its UI and hides errors."""

from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np

from ..core.audio.decoding import check_audio_duration, read_audio
from ..core.speech import SAMPLE_RATE
from ..core.types import Array
from .jobs import AudioClip

_CHUNK_SAMPLES = 30 * SAMPLE_RATE
_END_TOLERANCE_S = 0.05
"""A strip's end is rounded to a whole frame."""


def group_audio_clips_by_source(clips: Sequence[AudioClip]) -> list[list[AudioClip]]:
    """Return one list per distinct `stream_key`, in order of first occurrence."""
    groups: dict[object, list[AudioClip]] = {}
    for clip in clips:
        groups.setdefault(clip.stream_key, []).append(clip)
    return list(groups.values())


def mix_audio_clips(clips: Sequence[AudioClip]) -> Array:
    """Return the samples from time 0 to the last clip's end. Each source is decoded once for all of its clips."""
    duration_s = max(clip.end_s for clip in clips)
    check_audio_duration(duration_s, "The sound on the timeline")
    mixdown = np.zeros(round(duration_s * SAMPLE_RATE), np.float32)
    for group in group_audio_clips_by_source(clips):
        source = decode_full_audio_source_of_clip(group[0])
        if len(clips) == 1 and _is_clip_untrimmed_at_full_volume(clips[0], source):
            return source  # The common case. Avoids a second copy of a long recording.
        for clip in group:
            _add_clip_to_mixdown(mixdown, clip, source)
    return mixdown


def compute_audio_source_cache_key(source: Path | bytes) -> tuple[object, ...]:
    """Return a cache key for the content of `source`, valid in this process. It changes when a file is rewritten."""
    if isinstance(source, bytes):
        return len(source), hash(source)
    with suppress(OSError):
        status = source.stat()
        return source, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return (source,)


def decode_full_audio_source_of_clip(clip: AudioClip) -> Array:
    """Return the samples of the whole source, without the clip's trim and volume."""
    if isinstance(clip.source, Path):
        return read_audio(clip.source, align_to_video=clip.is_movie, stream_index=clip.stream_index)
    name = f"The packed sound '{clip.name}'"
    return read_audio(BytesIO(clip.source), name, align_to_video=False, stream_index=clip.stream_index)


def _is_clip_untrimmed_at_full_volume(clip: AudioClip, source: Array) -> bool:
    has_default_start_and_gain = clip.start_s == clip.origin_s == 0 and np.all(clip.volume == 1)
    return bool(has_default_start_and_gain) and abs(clip.end_s - len(source) / SAMPLE_RATE) < _END_TOLERANCE_S


def _add_clip_to_mixdown(mixdown: Array, clip: AudioClip, source: Array) -> None:
    clip_start, clip_end, origin = (round(time_s * SAMPLE_RATE) for time_s in (clip.start_s, clip.end_s, clip.origin_s))
    gains = np.atleast_1d(clip.volume)
    audible_end = min(clip_end, origin + len(source))
    for start in range(max(clip_start, origin, 0), audible_end, _CHUNK_SAMPLES):
        stop = min(start + _CHUNK_SAMPLES, audible_end)
        gain = (
            np.interp(np.arange(start, stop), np.linspace(clip_start, clip_end, len(gains)), gains)
            if gains[1:].size
            else gains
        )
        mixdown[start:stop] += source[start - origin : stop - origin] * gain.astype(np.float32)
