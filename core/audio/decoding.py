"""Decode any audio or video file to the mono samples of `Speech`."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from ..errors import CospeechError
from ..speech import MAX_AUDIO_DURATION_S, SAMPLE_RATE
from ..types import Array

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream
    from av.container import InputContainer

_BLOCK_SAMPLES = 10 * SAMPLE_RATE
_MIN_INITIAL_GAP_S = 0.002
"""An audio stream that starts later than this after the video is padded with silence."""
_MIN_GAP_S = 0.15
"""Timestamp jitter is below this value. A longer jump is lost or unrecorded audio and is filled with silence."""
_SURROUND_GAINS = {"FC": 4.0, "LFE": 0.0}
"""Downmix weights by channel name. Film dialogue is in the centre channel."""


def read_audio(
    source: str | Path | BinaryIO, name: str = "", align_to_video: bool = True, stream_index: int | None = None
) -> Array:
    """Return mono float32 samples at `SAMPLE_RATE`. A truncated file yields its decodable part.

    With `align_to_video`, time 0 of a movie is its first video frame, as in subtitles. Otherwise it is the first audio
    sample, as in Blender's sound strips. `stream_index` counts the audio streams; None selects the default one.
    `name` identifies the source in a `CospeechError`.
    """
    import av
    from av.error import FFmpegError

    name = name or str(source)
    samples = bytearray()  # Grows in place; concatenating blocks would double the peak memory.
    try:
        # FFmpeg would parse a file name with a colon as a URL, so it gets an open file.
        with Path(source).open("rb") if isinstance(source, str | Path) else nullcontext(source) as file:
            if not file.read(1):
                raise CospeechError(f"{name} is empty. Export or copy the recording again.")
            file.seek(0)
            with av.open(file, "r", options={"protocol_whitelist": "file"}) as container:
                for block in _decode_mono_audio_blocks(container, name, align_to_video, stream_index):
                    samples += block.astype(np.float32).tobytes()
                    check_audio_duration(len(samples) / 4 / SAMPLE_RATE, name)
    except FFmpegError as error:
        raise CospeechError(
            f"{name} is not a sound or video file, or it is damaged or cut off (FFmpeg: {error.strerror})."
        ) from error
    except OSError as error:
        raise CospeechError(f"Cannot read {name}: {error.strerror}.") from error
    if not samples:
        raise CospeechError(f"{name} contains no sound: it is damaged or cut off. Export or copy it again.")
    return np.frombuffer(samples, np.float32)


def check_audio_duration(duration_s: float, name: str | Path) -> None:
    """Raise `CospeechError` if `duration_s` exceeds `MAX_AUDIO_DURATION_S` by more than a second."""
    if duration_s > MAX_AUDIO_DURATION_S + 1:
        raise CospeechError(
            f"{name} is longer than the limit of {MAX_AUDIO_DURATION_S // 3600} hours "
            f"(at least {duration_s / 3600:.2f} hours). Split it into parts."
        )


def downmix_to_mono(channels: Array, channel_names: tuple[str, ...] = ()) -> Array:
    """Mix channels x samples to mono. A channel of opposite polarity is inverted so that it cannot cancel the voice."""
    channels = np.nan_to_num(channels, nan=0, posinf=0, neginf=0).clip(-1e6, 1e6)
    if len(channel_names) > 2:
        gains = np.array([_SURROUND_GAINS.get(name, 1.0) for name in channel_names])
    else:
        gains = np.ones(len(channels))
    gram = channels @ channels.T
    loudest_index = gram.diagonal().argmax()
    is_inverted = gram[loudest_index] < -0.5 * np.sqrt(gram.diagonal()) * np.sqrt(gram[loudest_index, loudest_index])
    return (np.where(is_inverted, -gains, gains) / gains.sum()).astype(np.float32) @ channels


def _decode_mono_audio_blocks(
    container: "InputContainer", name: str, align_to_video: bool, stream_index: int | None
) -> Iterator[Array]:
    """Yield resampled mono blocks in order, with silence for a late start or a timestamp gap."""
    import av

    if not container.streams.audio:
        raise CospeechError(f"{name} has no sound track. Choose a sound file, or a video with sound.")
    streams = container.streams.audio if stream_index is None else container.streams.audio[stream_index:][:1]
    if not streams:
        raise CospeechError(f"{name} has no audio stream with index {stream_index}. Add its sound strip again.")
    stream = max(streams, key=lambda stream: bool(stream.disposition & stream.disposition.default))
    if not stream.codec_context:
        raise CospeechError(f"The sound in {name} is in an unknown format. Export it as WAV or FLAC.")
    check_audio_duration((container.duration or 0) / av.time_base, name)
    has_video = any(not video.disposition & video.disposition.attached_pic for video in container.streams.video)
    # Without video, time 0 is the first sample: a nonzero first timestamp is only the codec delay.
    expected_start_s = max(container.start_time or 0, 0) / av.time_base if align_to_video and has_video else None
    min_gap_s = _MIN_INITIAL_GAP_S
    all_frames = _decode_audio_frames(container, stream)
    for _, frames in groupby(all_frames, lambda frame: (frame.rate, frame.layout.name, frame.format.name)):
        resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=_BLOCK_SAMPLES)
        for frame in frames:
            start_s = (expected_start_s or 0.0) if frame.time is None else frame.time
            gap_s = 0.0 if expected_start_s is None else start_s - expected_start_s
            if gap_s > min_gap_s:
                check_audio_duration(gap_s, name)
                yield from map(_downmix_audio_frame_to_mono, resampler.resample(None))
                yield np.zeros(round(gap_s * SAMPLE_RATE), np.float32)
                resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=_BLOCK_SAMPLES)
            expected_start_s, min_gap_s = start_s + frame.samples / frame.rate, _MIN_GAP_S
            frame.pts = None
            yield from map(_downmix_audio_frame_to_mono, resampler.resample(frame))
        yield from map(_downmix_audio_frame_to_mono, resampler.resample(None))


def _decode_audio_frames(container: "InputContainer", stream: "AudioStream") -> Iterator["AudioFrame"]:
    """Yield the decodable frames. Like a media player, skip corrupt packets and stop at a truncation."""
    from av import error

    with suppress(error.InvalidDataError, error.EOFError):
        for packet in container.demux(stream):
            with suppress(error.FFmpegError):
                yield from packet.decode()


def _downmix_audio_frame_to_mono(frame: "AudioFrame") -> Array:
    channel_names = tuple(channel.name for channel in frame.layout.channels)
    return downmix_to_mono(frame.to_ndarray().reshape(-1, len(channel_names)).T, channel_names)
