from dataclasses import replace

import numpy as np
import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.models.loading import load_model
from cospeech.core.models.pack import BUNDLED_PACKS_DIRECTORY, Pack
from cospeech.core.skeleton import ARM_VECTORS, normalize_vectors
from cospeech.core.types import ignore_progress
from cospeech.training.corpus import Corpus, CorpusEntry, write_corpus_recording
from cospeech.training.style.distance import compute_motion_style_distance
from cospeech.training.train import learn_style


def abduct_upper_arms(recording):
    vectors = recording.vectors.copy()
    vectors[:, ARM_VECTORS[:, 0], 0] += [0.6, -0.6]
    return replace(recording, vectors=normalize_vectors(vectors))


@pytest.fixture(scope="module")
def speaker_corpus(tmp_path_factory, toy_recording):
    directory = tmp_path_factory.mktemp("speaker")
    write_corpus_recording(directory, "take", abduct_upper_arms(toy_recording(50, 60)))
    Corpus(directory, {"Hero": ""}, [CorpusEntry("take", "train", "Hero", "Hero", 60)]).save_corpus_index()
    return directory


def test_learned_style_matches_its_speaker_and_leaves_other_styles_unchanged(
    base_pack, speaker_corpus, toy_recording, tmp_path
):
    recording = toy_recording(51)

    def generate_vectors(pack_directory, *style_weights):
        conditions = replace(recording.conditions, style=np.array(style_weights))
        return load_model(pack_directory, "cpu").generate_outputs([conditions], [0], None, ignore_progress)[0].vectors

    overrides = {"steps": 60, "batch_size": 32, "learning_rate": 0.03}
    learn_style(base_pack, "Hero", speaker_corpus, tmp_path, overrides, "cpu")
    base, blended, learned = (generate_vectors(tmp_path, 1 - weight, weight) for weight in (0, 0.5, 1))
    assert np.array_equal(base, generate_vectors(base_pack, 1.0))
    base_error, blended_error, learned_error = (
        compute_motion_style_distance(vectors, abduct_upper_arms(recording).vectors).posture_deg
        for vectors in (base, blended, learned)
    )
    assert learned_error < 0.4 * base_error
    assert learned_error < blended_error < base_error

    learn_style(tmp_path, "Twin", speaker_corpus, tmp_path, {"steps": 1, "batch_size": 8}, "cpu")
    assert list(Pack.load_model_pack_manifest(tmp_path).styles) == ["Toy", "Hero", "Twin"]
    assert np.array_equal(learned, generate_vectors(tmp_path, 0, 1, 0))


def test_rejected_or_cancelled_run_writes_no_files(base_pack, speaker_corpus, tmp_path):
    def cancel_training(stage, progress_fraction):
        raise KeyboardInterrupt

    with pytest.raises(CospeechError, match="other than Toy"):
        learn_style(base_pack, " toy ", speaker_corpus, tmp_path)
    for output_directory in (BUNDLED_PACKS_DIRECTORY / "seeg", base_pack):
        with pytest.raises(CospeechError, match="overwritten"):
            learn_style("seeg", "Hero", speaker_corpus, output_directory)
    with pytest.raises(KeyboardInterrupt):
        learn_style(base_pack, "Hero", speaker_corpus, tmp_path, progress=cancel_training)
    assert not list(tmp_path.iterdir())
