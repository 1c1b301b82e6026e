import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from cospeech.benchmarks.quality.interventions import replace_language_model_output
from cospeech.core.errors import CospeechError
from cospeech.core.gestures import MEANINGS
from cospeech.core.models.gestran.body_parts import PART_MASKS
from cospeech.core.models.gestran.generation import load_gesture_model_from_pack
from cospeech.core.models.gestran.sampler import NOT_FORCED, PhraseInputs, TokenSampler
from cospeech.core.models.gestran.translator import TranslatorConfig
from cospeech.core.models.gestran.weights import build_speech_to_gesture_translator, load_gesture_translator_weights
from cospeech.core.models.pack import Pack
from cospeech.core.skeleton import ARM_VECTORS
from cospeech.core.speech import Word
from cospeech.core.types import ignore_progress
from cospeech.training.gestran.meanings import impute_unknown_meaning_labels
from cospeech.training.train import train_named_model
from safetensors.torch import load_file

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def model(trained):
    return load_gesture_model_from_pack(Pack.load_model_pack_manifest(trained[0]), CPU)


def generate_output(model, recording, seed=0, temperature=None):
    return model.generate_outputs([recording.conditions], [seed], temperature, ignore_progress)[0]


def get_forearm_depths(vectors):
    return vectors[:, ARM_VECTORS[:, 1], 1]


def test_the_tokenizer_reconstructs_and_uses_its_codes(trained):
    metrics = trained[1]
    assert (trained[0] / "training/tokenizer.png").stat().st_size > 5000
    assert metrics["arms_deg"] < 1
    assert min(metrics["use_1"], metrics["use_5"]) > 0.45  # the first two levels of the arms


def test_each_group_of_tokens_moves_only_its_body_part(model):
    for group, codebook in enumerate(model.tokenizer.group_codebooks):
        assert not codebook[:, PART_MASKS[group % len(PART_MASKS)] == 0].any()
    assert model.tokenizer.group_codebooks[0].any()


def test_shuffled_audio_and_shuffled_meanings_each_raise_the_loss_more_than_a_shuffled_prompt(trained):
    """The toy motion depends on accents and on the time of "huge". The prompt holds neither."""
    metrics = trained[2]
    increases = {name: metrics[f"loss_shuffled_{name}"] - metrics["loss"] for name in ("audio", "meanings", "prompt")}
    assert min(increases["audio"], increases["meanings"]) > 0.01 + 2 * abs(increases["prompt"])


def test_speech_has_no_effect_under_a_constant_language_model_output(model, toy_recording):
    recordings = [toy_recording(seed, 90) for seed in (100, 101)]

    def generate_takes():
        return [generate_output(model, recording).vectors for recording in recordings]

    assert not np.allclose(*generate_takes(), atol=0.1)
    with replace_language_model_output(model, torch.linspace(-1, 1, 64)):
        assert np.allclose(*generate_takes(), atol=1e-5)


def test_guidance_changes_only_lines_with_a_meaning(model, toy_recording, monkeypatch):
    recording = toy_recording(100, 150)
    assert recording.meanings.any()
    plain_words = tuple(word for word in recording.conditions.words if word.text != "huge")
    plain = replace(recording, conditions=replace(recording.conditions, words=plain_words))

    def generate_takes(guidance):
        monkeypatch.setattr(model.translator, "config", replace(model.translator.config, guidance=guidance))
        return [generate_output(model, item).vectors for item in (recording, plain)]

    (unguided, unguided_plain), (guided, guided_plain) = generate_takes(0.0), generate_takes(0.5)
    unguided_depth, guided_depth = (
        get_forearm_depths(vectors)[recording.meanings > 0, 1].mean() for vectors in (unguided, guided)
    )
    assert guided_depth < unguided_depth
    assert np.array_equal(guided_plain, unguided_plain)


def test_variants_and_drift_have_no_effect(model, toy_recording, monkeypatch):
    encoder = model.translator.audio_adapter.direction_encoder
    for layer in (encoder.variant_embedding, encoder.frame_projection):  # as in a warm start from a format 1 pack
        monkeypatch.setattr(layer.weight, "data", torch.randn_like(layer.weight))
    recording = toy_recording(100, 60)
    conditions = replace(recording.conditions, variants=np.full(60, 7), drift=recording.conditions.drift + 1)
    outputs = (generate_output(model, item) for item in (recording, replace(recording, conditions=conditions)))
    assert np.array_equal(*(output.vectors for output in outputs))


def test_a_chained_phrase_continues_the_tokens_of_the_phrase_before_it(model, toy_recording, monkeypatch):
    decode, batches = model.translator.decode_motion_tokens_to_poses, []

    def record_and_decode_tokens(states, tokens, *arguments):
        batches.append(tokens.clone())
        return decode(states, tokens, *arguments)

    monkeypatch.setattr(model.translator, "decode_motion_tokens_to_poses", record_and_decode_tokens)
    generate_output(model, toy_recording(100, 60), temperature=2.0)
    assert [len(tokens) for tokens in batches] == [1, 1, 1]
    for earlier, later in pairwise(batches):
        assert torch.equal(earlier[:, model.hop_steps :], later[:, : -model.hop_steps])


def test_a_long_unseen_line_follows_its_accents_and_words_throughout(model, toy_recording):
    recording = toy_recording(100, 1501)
    output = generate_output(model, recording)
    predicted, expected = get_forearm_depths(output.vectors), get_forearm_depths(recording.vectors)
    for side in range(2):
        assert np.corrcoef(predicted[-300:, side], expected[-300:, side])[0, 1] > 0.85
    assert np.abs(np.diff(predicted, axis=0)).max() < 1.5 * np.abs(np.diff(expected, axis=0)).max()
    assert output.meanings.shape == (1501, 1 + len(MEANINGS))
    assert np.mean(output.meanings.argmax(1) == recording.meanings) > 0.93


@pytest.mark.parametrize("frames", [2, 7, 20, 21, 26, 27, 47])
def test_a_line_of_any_length_gets_a_pose_on_every_frame(model, toy_recording, frames):
    vectors = generate_output(model, toy_recording(5, frames)).vectors
    assert np.linalg.norm(vectors, axis=-1) == pytest.approx(np.ones((frames, 42)), abs=1e-4)


def test_unusual_and_overlapping_words_give_finite_output(model, toy_recording):
    texts = ("", "…", "¿QUÉ?", "你好。", "x" * 500, "a\nb", *["the"] * 80)
    line = replace(toy_recording(5, 20).conditions, words=tuple(Word(text, 1.2, 9.0) for text in texts))
    assert np.isfinite(model.generate_outputs([line], [0], None, ignore_progress)[0].vectors).all()


def test_a_line_depends_on_its_seed_and_not_on_its_batch(model, toy_recording):
    recordings = [toy_recording(seed, frames) for seed, frames in enumerate((200, 9, 75))]
    batched = model.generate_outputs(
        [recording.conditions for recording in recordings], [0, 1, 2], 1.0, ignore_progress
    )
    for seed, recording in enumerate(recordings):
        assert generate_output(model, recording, seed, 1.0).vectors == pytest.approx(batched[seed].vectors, abs=1e-4)
    assert np.abs(generate_output(model, recordings[0], 7, 1.0).vectors - batched[0].vectors).max() > 1e-2


def test_cached_decoding_with_merged_lora_matches_teacher_forcing(model):
    config = TranslatorConfig(**model.pack.settings)
    unmerged, _ = build_speech_to_gesture_translator(config, model.tokenizer, 1, CPU)
    load_gesture_translator_weights(unmerged, model.pack.directory)
    assert not any("lora" in name for name in model.translator.state_dict())
    size = (3, config.phrase_steps)
    audio_states, text = torch.randn(*size, config.width), torch.randint(10, (3, config.text_tokens))
    poses = torch.zeros(*size, 2, 1 + unmerged.projection_size)
    forced_tokens = torch.randint(unmerged.end_token, (*size, unmerged.group_count))
    forced_tokens[:, 5:] = NOT_FORCED
    with torch.no_grad():
        sampler = TokenSampler(model.translator, 4, use_cuda_graph=False)
        for _ in range(2):  # the first batch's cache entries must not affect the second
            audio_states = -audio_states
            inputs = PhraseInputs(audio_states, text, poses, forced_tokens, *torch.rand(2, *forced_tokens.shape))
            list(sampler.sample_motion_token_sequences(inputs))
        assert torch.equal(sampler.tokens[:3, :5], forced_tokens[:, :5])
        assert torch.allclose(unmerged(audio_states, text, sampler.tokens[:3]), sampler.states[:3], atol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_graph_matches_eager_decoding_and_the_cpu(model, toy_recording):
    on_gpu = load_gesture_model_from_pack(model.pack, torch.device("cuda"))
    for frames in (600, 40, 2000, 600):
        recording = toy_recording(frames, frames)
        on_gpu.use_cuda_graph = True
        graph_vectors = generate_output(on_gpu, recording).vectors
        on_gpu.use_cuda_graph = False
        for other in (on_gpu, model):
            assert np.abs(get_forearm_depths(graph_vectors - generate_output(other, recording).vectors)).mean() < 0.01


def test_paper_preset_runs_on_a_backbone_with_random_weights(trained, toy_corpus, tiny_settings, tmp_path):
    shutil.copy(trained[0] / "tokenizer.safetensors", tmp_path)
    overrides = tiny_settings | {"steps": 2, "pretrained": False}
    train_named_model("gestran", toy_corpus, tmp_path, "paper", overrides)
    first, second, pretrained = (
        load_gesture_model_from_pack(Pack.load_model_pack_manifest(directory), CPU)
        .text_encoder.backbone.get_input_embeddings()
        .weight
        for directory in (tmp_path, tmp_path, trained[0])
    )
    assert torch.equal(first, second)
    assert not torch.equal(first, pretrained)


def test_warm_start_requires_a_pack_with_the_same_config(trained, toy_corpus, tiny_settings, tmp_path):
    pack, overrides = shutil.copytree(trained[0], tmp_path / "pack"), tiny_settings | {"steps": 1, "go_on": True}
    second = train_named_model("gestran", toy_corpus, pack, overrides=overrides | {"learning_rate": 1e-9})
    assert second["loss"] == pytest.approx(trained[2]["loss"], rel=0.01)
    with pytest.raises(CospeechError, match="other styles or sizes"):
        train_named_model("gestran", toy_corpus, pack, overrides=overrides | {"width": 64})


def test_initial_pack_supplies_the_adapter_and_the_meaning_head_only(trained, toy_corpus, tiny_settings, tmp_path):
    shutil.copy(trained[0] / "tokenizer.safetensors", tmp_path)
    overrides = tiny_settings | {"steps": 1, "learning_rate": 1e-9, "word_batch_size": 0}
    with pytest.raises(CospeechError, match="word_batch_size=0"):
        train_named_model("gestran", toy_corpus, tmp_path, overrides=overrides)
    train_named_model("gestran", toy_corpus, tmp_path, overrides=overrides | {"initial_pack": str(trained[0])})
    initial, new = (load_file(directory / "translator.safetensors") for directory in (trained[0], tmp_path))
    copied = {name.split(".")[0] for name in new if torch.allclose(new[name], initial[name], atol=1e-4)}
    assert copied == {"audio_adapter", "gesture_classifier", "meaning_head"}


def test_an_unknown_meaning_label_is_imputed_from_the_same_word():
    texts = [["Huge", "dog"], ["huge!", "huge", "cat", "huge"]]
    labels = impute_unknown_meaning_labels(texts, torch.tensor([6, 0, 6, 0, -1, -1]))
    assert labels.tolist() == [0, 6, 0, 6, 0, 0, 6]


def test_errors_name_missing_and_conflicting_inputs(trained, toy_corpus, tmp_path):
    pack = Pack.load_model_pack_manifest(trained[0])
    with pytest.raises(CospeechError, match="not on this computer"):
        load_gesture_model_from_pack(replace(pack, settings=pack.settings | {"backbone": str(tmp_path)}), CPU)
    with pytest.raises(CospeechError, match="do not fit"):
        load_gesture_model_from_pack(replace(pack, settings=pack.settings | {"layers": 1}), CPU)
    with pytest.raises(CospeechError, match="train tokenizer"):
        train_named_model("gestran", toy_corpus, tmp_path)
    with pytest.raises(CospeechError, match="depends on the existing tokenizer"):
        train_named_model("tokenizer", toy_corpus, trained[0])
    with pytest.raises(CospeechError, match="groups=2"):
        train_named_model("tokenizer", toy_corpus, tmp_path, overrides={"groups": 2})
    with pytest.raises(CospeechError, match="no setting 'widht'"):
        train_named_model("gestran", toy_corpus, tmp_path, overrides={"widht": 3})
