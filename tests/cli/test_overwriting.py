"""No command replaces a file that it did not write, unless it has --overwrite."""

import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cospeech.cli.main import main
from cospeech.core.motion import Motion
from cospeech.core.skeleton import NEUTRAL_POSE
from cospeech.engine.jobs import JobResult

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "compatibility/format_1"


@pytest.mark.parametrize(
    ("arguments", "filename"),
    [
        (["evaluate", "corpus"], "metrics.md"),
        (["evaluate", "corpus"], "filmstrip.png"),
        (["compose", "motion", "speech"], "000000.npz"),
        (["prepare", "takes"], "report.json"),
        (["train", "seeg", "corpus"], "generator.safetensors"),
        (["train", "fgd", "corpus"], "fgd.safetensors"),
        (["train", "posture", "corpus"], "posture.json"),
        (["train", "--from", "seeg", "--style", "Hero", "corpus"], "README.md"),
    ],
)
def test_command_refuses_to_replace_a_file_of_the_user(arguments, filename, tmp_path, capsys):
    (tmp_path / filename).write_text("user data")
    assert main([*arguments, "-o", str(tmp_path)]) == 1
    message = capsys.readouterr().err
    assert filename in message and "--overwrite" in message
    assert (tmp_path / filename).read_text() == "user data"


def test_generate_replaces_only_its_own_output(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("cospeech.engine.pipeline.run", lambda *_: [JobResult(Motion(np.stack([NEUTRAL_POSE] * 4)))])
    (path := tmp_path / "line.bvh").write_text("user capture")
    arguments = ["generate", "line.wav", "-o", str(path)]
    assert main(arguments) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert path.read_text() == "user capture"
    assert [main([*arguments, "--overwrite"]), main(arguments)] == [0, 0]
    assert path.read_text().startswith("HIERARCHY")


def test_train_replaces_its_own_output(tmp_path):
    options = ["--steps=1", "--set=batch=2", "--device=cpu"]
    arguments = ["train", "fgd", str(FIXTURE_DIRECTORY / "corpus"), "-o", str(tmp_path), *options]
    assert [main(arguments), main(arguments)] == [0, 0]


def test_prepare_replaces_its_own_corpus_and_keeps_other_files(tmp_path, monkeypatch):
    def copy_corpus(_input_directory, output_directory, **_):
        shutil.copytree(FIXTURE_DIRECTORY / "corpus", output_directory)
        return SimpleNamespace(entries=[], styles={}), SimpleNamespace(dropped=[], notes=Counter())

    monkeypatch.setattr("cospeech.training.importers.prepare.import_recordings_into_corpus", copy_corpus)
    arguments = ["prepare", "takes", "-o", str(corpus_directory := tmp_path / "corpus")]
    assert main(arguments) == 0
    (corpus_directory / "notes.txt").write_text("user notes")
    expected_paths = sorted(corpus_directory.iterdir())
    assert main(arguments) == 0
    assert sorted(corpus_directory.iterdir()) == expected_paths
