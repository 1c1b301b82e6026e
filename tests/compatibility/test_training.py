"""Corpora, packs, checkpoints and `--set` overrides of format 1 still work with `cospeech train`."""

import json
import tomllib

import numpy as np
import pytest
from cospeech.cli.main import main
from cospeech.core.gestures import TAGS
from cospeech.training.corpus import Corpus
from safetensors.numpy import load_file

pytest.importorskip("matplotlib")


@pytest.fixture
def train(data_directory):
    """Run `cospeech train` on the fixture corpus, with each override as a `--set` option."""

    def run_train_command(arguments, output_directory, overrides):
        options = [f"--set={name}={json.dumps(value)}" for name, value in overrides.items()]
        corpus = str(data_directory / "corpus")
        assert main(["train", *arguments, corpus, "-o", str(output_directory), "--device=cpu", *options]) == 0

    return run_train_command


@pytest.fixture
def overrides(data_directory):
    """For each target, the overrides with which its fixture was trained, with relocated paths."""
    return json.loads((data_directory / "expected.json").read_bytes())["training_overrides"]


@pytest.fixture
def all_settings(data_directory):
    """For each target, every key that `--set` accepted, with its default value."""
    return tomllib.loads((data_directory / "training_settings.toml").read_text("utf-8"))


def read_tensors(path):
    """Sorted by content, since a migration may rename the keys."""
    return sorted(load_file(path).values(), key=lambda tensor: (tensor.shape, tensor.astype(float).sum().round(2)))


def read_styles(pack_directory, capsys):
    capsys.readouterr()
    assert main(["styles", "--model", str(pack_directory)]) == 0
    return [line.split()[0] for line in capsys.readouterr().out.splitlines()]


def test_corpus_loads_with_every_stored_array(data_directory):
    corpus = Corpus.load_corpus_index(data_directory / "corpus")
    assert (corpus.styles, corpus.credits) == ({"Ann": "First style", "Ben": "Second style"}, "Synthetic motion.")
    assert [(entry.split, entry.speaker) for entry in corpus.entries] == [
        ("validation", "ann"),
        ("train", "ann"),
        ("train", "ben"),
    ]
    recording = corpus.read_corpus_recording(corpus.entries[0])
    with np.load(data_directory / "corpus/000000.npz") as stored:
        for name in ("vectors", "meanings", "samples"):
            np.testing.assert_array_equal(getattr(recording, name), stored[name], err_msg=name)
        for name in ("features", "variants", "tags", "sliders", "drift", "performer", "pin_frames", "rest_pose"):
            np.testing.assert_array_equal(getattr(recording.conditions, name), stored[name], err_msg=name)
        assert [word.text for word in recording.conditions.words] == stored["words"].tolist()
    assert TAGS[recording.conditions.tags[20] - 1] == "shrug"
    assert corpus.read_corpus_recording(corpus.entries[2]).conditions.style.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("target", "weights_path"), [("seeg", "seeg_pack/generator"), ("gestran", "gestran_pack/translator")]
)
def test_training_continues_from_a_stored_pack(target, weights_path, train, overrides, all_settings, data_directory):
    path = data_directory / f"{weights_path}.safetensors"
    stored_tensors = read_tensors(path)
    one_null_step = {"go_on": True, "steps": 1, "learning_rate": 1e-12}
    train([target], path.parent, all_settings[target] | overrides[target] | one_null_step)
    tensors = read_tensors(path)
    assert [tensor.shape for tensor in tensors] == [tensor.shape for tensor in stored_tensors]
    unchanged = [np.allclose(new, old, atol=1e-3) for new, old in zip(tensors, stored_tensors, strict=True)]
    assert np.mean(unchanged) > 0.9  # normalization statistics are estimated again
    assert not json.loads(path.with_name("pack.json").read_bytes())["settings"].get("guidance")


def test_tokenizer_overrides_give_the_stored_shapes(train, overrides, all_settings, data_directory, tmp_path):
    train(["tokenizer"], tmp_path / "pack", all_settings["tokenizer"] | overrides["tokenizer"] | {"steps": 1})
    directories = (tmp_path / "pack", data_directory / "gestran_pack")
    actual, expected = (read_tensors(directory / "tokenizer.safetensors") for directory in directories)
    assert [tensor.shape for tensor in actual] == [tensor.shape for tensor in expected]


@pytest.mark.parametrize("target", ["prompter", "lexical", "fgd"])
def test_auxiliary_target_accepts_every_released_setting(target, all_settings, data_directory, capsys):
    """The fixture corpus is too small to train these, so an unknown key at the end stops the run after validation."""
    settings = all_settings[target] | {"unknown_key": 1}
    options = [f"--set={name}={json.dumps(value)}" for name, value in settings.items()]
    arguments = ["train", target, str(data_directory / "corpus"), "-o", str(data_directory / "seeg_pack")]
    assert main([*arguments, *options]) == 1
    assert "'unknown_key'" in capsys.readouterr().err


def test_interrupted_run_resumes_from_its_checkpoint(train, overrides, data_directory, capsys):
    train(["seeg"], data_directory / "interrupted_run", overrides["interrupted_run"])
    assert "from step 3" in capsys.readouterr().out


def test_style_is_added_to_a_pack_that_has_a_learned_style(train, overrides, all_settings, data_directory, capsys):
    pack_directory = data_directory / "learned_style_pack"
    assert read_styles(pack_directory, capsys) == ["Ann", "Ben", "Hero"]
    settings = all_settings["style"] | overrides["style"] | {"steps": 1}
    train(["--from", str(pack_directory), "--style", "Villain"], pack_directory, settings)
    assert read_styles(pack_directory, capsys) == ["Ann", "Ben", "Hero", "Villain"]
    line_arguments = [str(data_directory / "line.flac"), "--text", str(data_directory / "line.json")]
    output_path = data_directory / "hero.npz"
    options = ["--model", str(pack_directory), "--style", "Hero", "--seed", "3", "-o", str(output_path)]
    assert main(["generate", *line_arguments, *options, "--no-lower-body"]) == 0
    with np.load(output_path) as actual, np.load(data_directory / "expected_motion.npz") as recorded:
        np.testing.assert_allclose(actual["vectors"][::5], recorded["learned_style_pack-Hero"], atol=2e-3)
