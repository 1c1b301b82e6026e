from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cospeech
import numpy as np
import pytest
import torch
from cospeech.core.audio.decoding import read_audio
from cospeech.core.direction import Direction
from cospeech.core.errors import CospeechError
from cospeech.core.skeleton import FPS
from cospeech.core.speech import SAMPLE_RATE
from cospeech.core.text.files import read_subtitle_cues_from_file
from cospeech.engine import gpu_check, pipeline, speech_preparation
from cospeech.engine.jobs import AudioClip, Job, RigTarget, Voice
from cospeech.retarget.reference_rig import build_reference_rig

AUDIO = Path(cospeech.__file__).with_name("blender_addon") / "demo" / "demo_line.ogg"
TEXT = AUDIO.with_suffix(".json")
CUES = read_subtitle_cues_from_file(TEXT)


@pytest.fixture(scope="module")
def voice():
    return Voice(read_audio(AUDIO)[: round(CUES[1].end_s * SAMPLE_RATE)], CUES[:2])


@pytest.fixture
def model_calls(monkeypatch):
    """Record the speeches and directions of each model call."""
    calls, generate_motions = [], pipeline.generate_motions

    def record_model_call(model, speeches, directions, progress):
        calls.append((speeches, directions))
        return generate_motions(model, speeches, directions, progress)

    monkeypatch.setattr(pipeline, "generate_motions", record_model_call)
    return calls


def test_jobs_share_a_model_call_and_fail_independently(voice, model_calls):
    valid_jobs = [Job(voice, direction=Direction(seed=1)), Job(voice, target=RigTarget(*build_reference_rig()))]
    results = pipeline.run([valid_jobs[0], Job(Voice(np.zeros(SAMPLE_RATE, np.float32))), valid_jobs[1]])
    assert [len(speeches) for speeches, _ in model_calls] == [2]
    with pytest.raises(CospeechError, match="silent"):
        results[1].raise_if_job_failed()
    assert results[2].curves.curves
    retry_results = pipeline.run([valid_jobs[1], Job(replace(voice, speaker="Nobody")), valid_jobs[0]])
    assert "no speaker" in retry_results[1].error
    assert retry_results[2].motion.vectors == pytest.approx(results[0].motion.vectors, abs=1e-3)


def test_decoded_audio_is_cached_until_the_file_changes(tmp_path, monkeypatch):
    decoded_paths = []
    monkeypatch.setattr(speech_preparation, "read_audio", lambda path: decoded_paths.append(path) or read_audio(path))
    (path := tmp_path / "line.ogg").write_bytes(AUDIO.read_bytes())
    samples = speech_preparation.load_cached_audio_samples(path)
    assert speech_preparation.load_cached_audio_samples(path) is samples
    path.write_bytes(AUDIO.read_bytes()[: AUDIO.stat().st_size // 2])
    assert len(speech_preparation.load_cached_audio_samples(path)) < 0.6 * len(samples)
    assert len(decoded_paths) == 2


def test_lead_in_shifts_the_words_with_the_audio(voice):
    plain, padded = (result.motion for result in pipeline.run([Job(voice), Job(voice, lead_in_s=1, tail_s=2)]))
    assert len(padded.vectors) - len(plain.vectors) == 3 * FPS
    assert padded.words[0].start_s == pytest.approx(plain.words[0].start_s + 1)


def test_words_outside_a_trimmed_clip_are_dropped():
    cut_s = CUES[1].words[2].start_s
    voice = Voice((AudioClip("line", AUDIO, 0, 1.5, -cut_s),), TEXT, cues_start_s=-cut_s)
    words = speech_preparation.prepare_speech([voice], "cpu", pipeline.ignore_progress)[0].speech.words
    assert words[0].text == CUES[1].words[2].text
    assert words[0].start_s == pytest.approx(0, abs=0.01)
    assert words[-1].start_s < 1.5


def sample_speaking_mask(direction, cues):
    return [direction.speaking[round((cue.start_s + cue.end_s) / 2 * FPS)] for cue in cues]


def test_named_speaker_listens_during_other_lines(model_calls):
    cues = tuple(replace(cue, speaker="ANN" if index % 2 else "BEN") for index, cue in enumerate(CUES))
    ann, _ = pipeline.run([Job(Voice(AUDIO, cues, name)) for name in ("Ann", "Ben")])
    [(_, directions)] = model_calls
    assert [sample_speaking_mask(direction, cues[:3]) for direction in directions] == [[0, 1, 0], [1, 0, 1]]
    assert [word.text for word in ann.motion.words] == [word.text for cue in cues[1::2] for word in cue.words]


def test_character_listens_to_another_track_despite_crosstalk(model_calls):
    turn_s, end_s = CUES[1].start_s - 0.1, CUES[1].end_s
    own_clips = (AudioClip("own", AUDIO, 0, turn_s, 0), AudioClip("bleed", AUDIO, turn_s, end_s, 0, volume=0.15))
    cues = (CUES[0], replace(CUES[1], text=f"[shrug] {CUES[1].text}"))
    pipeline.run([Job(Voice(own_clips, cues, others=(AudioClip("other", AUDIO, turn_s, end_s, 0, volume=0.3),)))])
    [([speech], [direction])] = model_calls
    assert direction.speaking[: int(CUES[0].words[-1].end_s * FPS)].all()
    assert not direction.speaking[round(CUES[1].start_s * FPS) + 3 :].any()
    assert not speech.tags
    assert speech.samples[round(turn_s * SAMPLE_RATE) :].max() > 0.5 * speech.samples.max()


def test_shared_subtitles_are_assigned_to_the_track_that_contains_them():
    turn_s, end_s = CUES[1].start_s - 0.1, CUES[1].end_s
    own_clips = (AudioClip("own", AUDIO, 0, turn_s, 0), AudioClip("silence", AUDIO, turn_s, end_s, 0, volume=0.001))
    cues = speech_preparation.load_subtitle_cues_for_voice(
        Voice(own_clips, CUES[:2], others=(AudioClip("other", AUDIO, turn_s, end_s, 0),))
    )
    assert [cue.text for cue in cues] == [CUES[0].text]


def test_progress_callback_can_cancel(voice):
    def cancel_job(stage, progress_fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pipeline.run([Job(voice)], progress=cancel_job)


def test_cpu_fallback_after_a_simulated_out_of_memory_error(voice, monkeypatch):
    def load_model_failing_on_gpu(model, device):
        if device == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")
        return load_model(model, device)

    load_model = pipeline.load_model
    monkeypatch.setattr(pipeline, "load_model", load_model_failing_on_gpu)
    monkeypatch.setattr(pipeline, "select_torch_device", lambda device: torch.device("cuda"))
    [result] = pipeline.run([Job(voice)])
    assert result.motion
    assert result.notes[0] == "Used the CPU, since the GPU ran out of memory."


@pytest.mark.parametrize("factor", [1.0, -1.0, np.nan])
def test_cpu_fallback_only_when_the_gpu_gives_other_motion(voice, factor, monkeypatch):
    def load_model_scaling_gpu_output(model, device):
        loaded = load_model(model, "cpu")

        def generate_outputs(*arguments):
            return [replace(output, vectors=output.vectors * factor) for output in loaded.generate_outputs(*arguments)]

        on_gpu = SimpleNamespace(pack=loaded.pack, device=loaded.device, generate_outputs=generate_outputs)
        return on_gpu if device == "cuda" else loaded

    load_model, prepare_speech = pipeline.load_model, pipeline.speech_preparation.prepare_speech
    [expected] = pipeline.run([Job(voice)], "cpu")
    for module in (pipeline, gpu_check):
        monkeypatch.setattr(module, "load_model", load_model_scaling_gpu_output)
    monkeypatch.setattr(
        gpu_check, "measure_gpu_cpu_pose_difference_deg", gpu_check.measure_gpu_cpu_pose_difference_deg.__wrapped__
    )
    monkeypatch.setattr(
        pipeline.speech_preparation,
        "prepare_speech",
        lambda voices, _, progress: prepare_speech(voices, "cpu", progress),
    )
    monkeypatch.setattr(pipeline, "select_torch_device", lambda device: torch.device("cuda"))
    [result] = pipeline.run([Job(voice)])
    np.testing.assert_allclose(result.motion.vectors, expected.motion.vectors, atol=1e-5)
    assert any("differs from the CPU's" in note for note in result.notes) == (factor != 1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cpu_fallback_when_the_gpu_is_out_of_memory(voice):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        [result] = pipeline.run([Job(replace(voice, audio=np.tile(voice.audio, 50)))])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory" in result.notes[0]
    assert not pipeline.run([Job(voice)])[0].notes
