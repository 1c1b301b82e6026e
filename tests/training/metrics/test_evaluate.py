import numpy as np
import pytest
from cospeech.cli.main import main
from cospeech.core.audio.features import extract_speech_features
from cospeech.core.conditioning.conditions import Conditions
from cospeech.core.skeleton import NEUTRAL_POSE, normalize_vectors
from cospeech.core.speech import Speech, Word
from cospeech.training import evaluation
from cospeech.training.corpus import Corpus, CorpusEntry, Recording, write_corpus_recording
from cospeech.training.train import train_named_model
from PIL import Image
from scipy.ndimage import gaussian_filter1d


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0)
    speech = Speech(rng.normal(size=96000) * (np.arange(96000) % 8000 < 3000), (Word("huge", 1, 1.3),))
    conditions = Conditions.from_recording(extract_speech_features(speech).numpy(), speech.words, np.ones(1))
    vectors = normalize_vectors(NEUTRAL_POSE + gaussian_filter1d(rng.normal(size=(90, 42, 3)), 3, axis=0))
    for split in ("train", "test"):
        write_corpus_recording(directory, split, Recording(conditions, vectors, np.zeros(90), speech.samples))
    Corpus(
        directory, {"Own": ""}, [CorpusEntry(split, split, "ann", "Own", 90) for split in ("train", "test")]
    ).save_corpus_index()
    return directory


def test_training_reduces_the_autoencoder_loss(corpus, tmp_path):
    initial, trained = (
        train_named_model("fgd", corpus, tmp_path, overrides={"steps": steps, "batch": 16}) for steps in (1, 40)
    )
    assert trained["pose"] < 0.9 * initial["pose"]


@pytest.mark.parametrize("options", [[], ["--windows"]])
def test_evaluate_writes_tables_and_a_filmstrip(corpus, tmp_path, monkeypatch, options):
    # The stub avoids librosa's JIT compilation, which takes half a minute.
    monkeypatch.setattr(evaluation, "detect_audio_onsets", lambda _: np.array([0.5, 1.0]))
    train_named_model("fgd", corpus, tmp_path, overrides={"steps": 2, "batch": 16})
    assert main(["evaluate", str(corpus), "-o", str(tmp_path), "--autoencoder", str(tmp_path), *options]) == 0
    rows = [line.strip("| ").split(" | ") for line in (tmp_path / "metrics.md").read_text().splitlines()]
    ground_truth, model = (next(row for row in rows if row[0] == name) for name in ("True motion", "Model"))
    assert float(ground_truth[1]) == 0 < float(model[1])
    assert 0 < float(ground_truth[3]) < 1
    assert sum(row[0] == "Model, no text" for row in rows) == 3
    assert Image.open(tmp_path / "filmstrip.png").width > 1000


def test_the_error_names_an_empty_split(corpus, tmp_path, capsys):
    assert main(["evaluate", str(corpus), "-o", str(tmp_path), "--split", "validation"]) == 1
    assert "validation split" in capsys.readouterr().err
