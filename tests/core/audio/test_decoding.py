import io
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from cospeech.core.audio import decoding
from cospeech.core.audio.decoding import read_audio
from cospeech.core.errors import CospeechError
from cospeech.core.speech import SAMPLE_RATE


def synthesize_tone_burst(sample_rate, duration_s=1.5):
    """Return a short tone whose energy is centred on 1 s."""
    time = np.arange(round(duration_s * sample_rate)) / sample_rate - 1
    return (0.5 * np.exp(-((time / 0.01) ** 2)) * np.cos(2 * np.pi * 900 * time)).astype(np.float32)


def compute_energy_centroid_s(samples):
    return np.average(np.arange(len(samples)), weights=samples.astype(float) ** 2) / SAMPLE_RATE


def write_audio_file(path, samples, sample_rate=SAMPLE_RATE, subtype="FLOAT"):
    soundfile.write(path, samples, sample_rate, subtype)
    return path


def encode_media_file(path, codec, audio_start_s=0, has_video=False):
    with av.open(path, "w") as file:
        video_stream = file.add_stream("mpeg4", 5, width=32, height=32) if has_video else None
        audio_stream = file.add_stream(codec, 48000, layout="mono") if codec else None
        if video_stream:
            for _ in range(10):
                file.mux(video_stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
            file.mux(video_stream.encode())
        if audio_stream:
            frame = av.AudioFrame.from_ndarray(synthesize_tone_burst(48000)[None], "flt", "mono")
            frame.sample_rate, frame.time_base, frame.pts = 48000, Fraction(1, 48000), int(audio_start_s * 48000)
            file.mux([*audio_stream.encode(frame), *audio_stream.encode()])
    return path


@pytest.mark.parametrize("sample_rate", [8000, 11025, 44100, 192000])
def test_resampling_preserves_length_level_and_timing(tmp_path, sample_rate):
    samples = read_audio(
        write_audio_file(tmp_path / "a.wav", synthesize_tone_burst(sample_rate), sample_rate, "PCM_24")
    )
    assert samples.dtype == np.float32
    assert samples[:23900] == pytest.approx(synthesize_tone_burst(SAMPLE_RATE)[:23900], abs=0.02)
    assert len(samples) == pytest.approx(24000, abs=2)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp3", "mp3"), ("a.m4a", "aac"), ("a.opus", "libopus"), ("a.webm", "libopus")]
)
def test_codec_delay_is_removed(tmp_path, name, codec):
    assert compute_energy_centroid_s(read_audio(encode_media_file(tmp_path / name, codec))) == pytest.approx(
        1, abs=0.003
    )


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "flac"), ("a.mp4", "aac")])
@pytest.mark.parametrize("delay_s", [0, 0.08, 0.5])
def test_audio_offset_relative_to_video_is_preserved(tmp_path, name, codec, delay_s):
    path = encode_media_file(tmp_path / name, codec, delay_s, has_video=True)
    assert compute_energy_centroid_s(read_audio(path)) == pytest.approx(1 + delay_s, abs=0.003)
    assert compute_energy_centroid_s(read_audio(path, align_to_video=False)) == pytest.approx(1, abs=0.025)


def test_stereo_out_of_phase_does_not_cancel(tmp_path):
    voice = synthesize_tone_burst(SAMPLE_RATE)
    assert abs(read_audio(write_audio_file(tmp_path / "a.wav", np.stack([voice, -voice], 1)))) == pytest.approx(
        abs(voice)
    )


@pytest.mark.parametrize("channel_count", [2, 3, 6, 8, 12])
def test_signal_in_a_single_channel_survives_downmix(tmp_path, channel_count):
    channels = np.zeros((24000, channel_count), np.float32)
    channels[:, min(2, channel_count - 1)] = synthesize_tone_burst(SAMPLE_RATE)
    assert compute_energy_centroid_s(read_audio(write_audio_file(tmp_path / "a.wav", channels))) == pytest.approx(
        1, abs=0.001
    )


def test_surround_downmix_boosts_centre_and_drops_lfe():
    names = ("FL", "FR", "FC", "LFE", "BL", "BR")
    gains = decoding.downmix_to_mono(np.eye(6, dtype=np.float32), names)
    assert gains[2] > 2 * gains[0] > gains[3] == 0


@pytest.mark.parametrize("gain", [0, 1e-5, 20])
def test_gain_is_not_normalized(tmp_path, gain):
    voice = gain * synthesize_tone_burst(SAMPLE_RATE)
    assert read_audio(write_audio_file(tmp_path / "a.wav", voice)) == pytest.approx(voice)


@pytest.mark.parametrize("sample_rate", [16000, 44100])
def test_non_finite_samples_become_silence(tmp_path, sample_rate):
    voice = synthesize_tone_burst(sample_rate)
    voice[[100, 200]] = np.nan, np.inf
    assert compute_energy_centroid_s(
        read_audio(write_audio_file(tmp_path / "a.wav", voice, sample_rate))
    ) == pytest.approx(1, abs=0.001)


def test_short_audio_is_read_from_a_file_object(tmp_path):
    content = write_audio_file(tmp_path / "a.wav", np.full(2205, 0.1), 44100).read_bytes()
    assert len(read_audio(io.BytesIO(content), "packed")) == 800


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_truncated_file_yields_decodable_part(tmp_path, name):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 4 * SAMPLE_RATE)
    path = write_audio_file(tmp_path / name, noise, subtype="PCM_16")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert read_audio(path)[:24000] == pytest.approx(noise[:24000], abs=1e-3)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [(b"", "is empty"), (b"Hello, world. " * 50, "not a sound"), (b"RIFF$\0\0\0WAVEfm", "cut off")],
)
def test_invalid_file_error_states_cause(tmp_path, content, expected_message):
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(CospeechError, match=expected_message):
        read_audio(tmp_path / "a.wav")


def test_missing_file_stream_or_samples_error_states_cause(tmp_path):
    video_only = encode_media_file(tmp_path / "a.mp4", None, has_video=True)
    header_only = write_audio_file(tmp_path / "a.wav", np.zeros(0))
    for path, expected_message in [
        (tmp_path / "no.wav", "No such file"),
        (video_only, "no sound track"),
        (header_only, "no sound"),
    ]:
        with pytest.raises(CospeechError, match=expected_message):
            read_audio(path)


def test_file_name_with_colon_and_accent_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio_file(tmp_path / "scène:1 %d.wav", synthesize_tone_burst(SAMPLE_RATE))
    assert len(read_audio("scène:1 %d.wav")) == 24000


def test_overlong_audio_is_rejected_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_decode_audio_frames", None)
    with pytest.raises(CospeechError, match="limit of 4 hours"):
        read_audio(write_audio_file(tmp_path / "a.wav", np.zeros(5 * 3600 * 10), 10))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_s16le"), ("a.mp3", "mp3"), ("a.m4a", "aac"), ("a.ogg", "libopus")]
)
def test_corrupt_file_yields_finite_samples_or_user_error(tmp_path, name, codec):
    rng, original = np.random.default_rng(1), encode_media_file(tmp_path / name, codec).read_bytes()
    for _ in range(25):
        content = np.frombuffer(original, np.uint8)[: rng.integers(len(original) // 2, 2 * len(original))].copy()
        content[rng.integers(rng.choice([60, len(content)]), size=3)] = rng.integers(256, size=3)
        try:
            assert np.isfinite(read_audio(io.BytesIO(content.tobytes()), name)).all()
        except CospeechError as error:
            assert name in str(error)
