import json
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from cospeech.core.audio.features import FEATURE_SIZE
from cospeech.core.conditioning.conditions import Conditions
from cospeech.core.conditioning.tracks import MARGIN_FRAMES, PackedConditions
from cospeech.core.errors import CospeechError
from cospeech.core.models.checkpoints import read_weights
from cospeech.core.models.loading import load_model
from cospeech.core.models.pack import BUNDLED_PACKS_DIRECTORY, PACK_FORMAT_VERSION
from cospeech.core.models.seeg.words import CONTEXT_WORDS, SENTENCE_END_ID, UNKNOWN_ID, Vocabulary
from cospeech.core.skeleton import ARM_VECTORS
from cospeech.core.speech import Word
from cospeech.core.types import ignore_progress
from cospeech.training.train import train_named_model

TINY_SETTINGS = {
    "width": 48,
    "decoder_width": 8,
    "batch": 4,
    "windows": 3,
    "validations": 1,
    "ema": 0.0,
    "learning_rate": 6e-3,
}


def test_generator_learns_beats_and_words_with_all_loss_terms(toy_corpus, toy_recording, tmp_path):
    train_named_model("seeg", toy_corpus, tmp_path, overrides=TINY_SETTINGS | {"steps": 150, "adversary_from": 0.9})
    unseen = toy_recording(99)
    (output,) = load_model(tmp_path, "cpu").generate_outputs([unseen.conditions], [0], None, ignore_progress)
    for forearm in ARM_VECTORS[:, 1]:
        assert np.corrcoef(output.vectors[:, forearm, 1], unseen.vectors[:, forearm, 1])[0, 1] > 0.8


def test_warm_start_requires_a_pack_with_the_same_config(toy_corpus, tmp_path):
    first = train_named_model("seeg", toy_corpus, tmp_path, overrides=TINY_SETTINGS | {"steps": 3})
    warm_started = train_named_model(
        "seeg", toy_corpus, tmp_path, overrides=TINY_SETTINGS | {"steps": 1, "go_on": True, "learning_rate": 1e-9}
    )
    assert warm_started["arms_deg"] == pytest.approx(first["arms_deg"], rel=0.01)
    with pytest.raises(CospeechError, match="other styles or sizes"):
        train_named_model(
            "seeg", toy_corpus, tmp_path, overrides=TINY_SETTINGS | {"steps": 1, "go_on": True, "width": 64}
        )


def test_the_lexical_stage_changes_only_the_lexical_layers(toy_corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pack = shutil.copytree(BUNDLED_PACKS_DIRECTORY / "seeg", tmp_path / "seeg")
    manifest = json.loads((pack / "pack.json").read_text())
    (pack / "pack.json").write_text(json.dumps(manifest | {"effort_gain": 0.123}))  # identifies this copy
    overrides = {"steps": 20, "validations": 1, "negated_lines": 200}
    assert train_named_model("lexical", toy_corpus, "seeg", overrides=overrides)["test_recall"] > 0.7
    assert load_model(pack, "cpu").pack.effort_gain == 0.123
    generator = load_model(pack, "cpu").generator
    before, after = (
        read_weights(directory / "generator.safetensors", generator)
        for directory in (BUNDLED_PACKS_DIRECTORY / "seeg", pack)
    )
    changed_layers = {name.split(".")[1] for name in after if name not in before or not before[name].equal(after[name])}
    assert changed_layers == {"tuned_embedding", "context_projection", "lexical_mlp", "negation_projection"}
    assert json.loads((pack / "pack.json").read_text())["format"] == PACK_FORMAT_VERSION


def test_the_refine_preset_changes_the_motion_layers_and_not_the_lexical_layers(toy_corpus, tmp_path):
    train_named_model("seeg", toy_corpus, tmp_path, overrides=TINY_SETTINGS | {"steps": 1})
    before = load_model(tmp_path, "cpu").generator.state_dict()
    train_named_model("seeg", toy_corpus, tmp_path, "refine", TINY_SETTINGS | {"steps": 3, "favoured": []})
    after = load_model(tmp_path, "cpu").generator.state_dict()
    changed_layers = {name.split(".")[1] for name in after if not before[name].equal(after[name])}
    assert "input_projection" in changed_layers
    assert not changed_layers & {"tuned_embedding", "context_projection", "lexical_mlp"}


def test_the_command_trains_in_two_processes_under_accelerate(toy_corpus, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    # Without MPI, accelerate starts several processes only when it is told that they are for GPUs.
    launch = ["--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1", "--main_process_port", port]
    settings = [f"--set={name}={value}" for name, value in TINY_SETTINGS.items()]
    command = ["-m", "cospeech", "train", "seeg", toy_corpus, "-o", tmp_path, "--steps=4", "--device=cpu", *settings]
    stdout = subprocess.check_output(
        [sys.executable, "-m", "accelerate.commands.launch", *launch, *command], text=True, timeout=600
    )
    assert (stdout.count("seeg, step 4"), stdout.count("Wrote")) == (1, 2)
    assert list(load_model(tmp_path, "cpu").pack.styles) == ["Toy"]


def test_output_ignores_words_without_the_semantic_encoder(toy_corpus, toy_recording, tmp_path):
    train_named_model("seeg", toy_corpus, tmp_path, overrides=TINY_SETTINGS | {"steps": 2, "semantic_encoder": False})
    line = toy_recording(99).conditions
    without_words = Conditions.from_recording(line.features, (), line.style)
    first, second = load_model(tmp_path, "cpu").generate_outputs([line, without_words], [0, 0], None, ignore_progress)
    np.testing.assert_allclose(first.vectors, second.vectors, atol=1e-5)
    with pytest.raises(CospeechError, match="at least one"):
        train_named_model("seeg", toy_corpus, tmp_path, overrides={"semantic_encoder": False, "beat_encoder": False})


def test_words_are_normalized_and_each_gets_a_frame(tmp_path):
    Vocabulary(["no", "dog"], torch.zeros(5, 2)).save_word_vectors(tmp_path)
    vocabulary = Vocabulary.load_word_vectors(tmp_path)
    words = (Word("“NO!”", 0.0, 0.02), Word("Dog\u2019s", 0.02, 0.2), Word("Hund?", 0.2, 0.4))
    line = Conditions.from_recording(np.zeros((9, FEATURE_SIZE)), words, np.ones(1))
    ids, features, _ = (
        track[MARGIN_FRAMES:-MARGIN_FRAMES]
        for track in vocabulary.encode_words_to_frame_tracks([line], PackedConditions([line], "cpu"))
    )
    no, dog = vocabulary.ids.values()
    assert ids[:, CONTEXT_WORDS].tolist() == [no, dog, dog, UNKNOWN_ID, UNKNOWN_ID, UNKNOWN_ID, 0, 0, 0]
    assert ids[1, CONTEXT_WORDS - 2 : CONTEXT_WORDS + 2].tolist() == [no, SENTENCE_END_ID, dog, UNKNOWN_ID]
    assert features[[0, 3], 2:].tolist() == [[0, 1, 0], [1, 0, 0]]
