from dataclasses import replace

import numpy as np
import pytest
from cospeech.cli.main import main
from cospeech.core.errors import CospeechError
from cospeech.core.lower_body import ANKLES, NEUTRAL_LOWER_BODY
from cospeech.core.models.pack import BUNDLED_PACKS_DIRECTORY
from cospeech.core.models.posture.clips import PostureClips
from cospeech.core.models.posture.pack import (
    BUNDLED_POSTURE_DIRECTORY,
    load_posture_clips_and_styles,
    read_posture_styles,
)
from cospeech.training.corpus import Corpus, CorpusEntry, write_corpus_recording
from cospeech.training.posture.build import build_posture_model_files
from cospeech.training.posture.statistics import compute_lower_body_statistics
from cospeech.training.train import learn_style


@pytest.fixture
def write_corpus(tmp_path, toy_recording):
    def write_leg_corpus(**speaker_legs):
        entries = [CorpusEntry(name, "train", name, name, len(legs)) for name, legs in speaker_legs.items()]
        for name, legs in speaker_legs.items():
            write_corpus_recording(tmp_path / "corpus", name, replace(toy_recording(0, len(legs)), lower_body=legs))
        Corpus(tmp_path / "corpus", dict.fromkeys(speaker_legs, ""), entries).save_corpus_index()
        return tmp_path / "corpus"

    return write_leg_corpus


def test_a_pack_built_from_a_corpus_stands_and_moves_like_its_speakers(tmp_path, write_corpus, generate_take):
    takes = {"Hero": generate_take(60, "Presenter"), "Clerk": generate_take(60, "Shy")}
    corpus = write_corpus(**{name: take.lower_body.positions for name, take in takes.items()})
    assert not main(["train", "posture", str(corpus), "-o", str(tmp_path / "pack")])
    pack = load_posture_clips_and_styles(tmp_path / "pack")
    assert pack.matcher is not load_posture_clips_and_styles().matcher
    for name, take in takes.items():
        generated = [generate_take(60, name, pack=pack, seed=seed).lower_body for seed in range(4)]
        widths = [np.median(np.ptp(item.positions[:, ANKLES, 0], axis=1)) for item in (take.lower_body, *generated)]
        assert np.mean(widths[1:]) == pytest.approx(widths[0], abs=0.02)
        expected, *actual = (
            list(compute_lower_body_statistics(item).values()) for item in (take.lower_body, *generated)
        )
        assert np.mean(actual, 0) == pytest.approx(expected, rel=0.4)


def test_a_corpus_without_animated_legs_is_rejected(tmp_path, toy_corpus, write_corpus):
    for corpus in (toy_corpus, write_corpus(Statue=np.tile(NEUTRAL_LOWER_BODY, (600, 1, 1)))):
        with pytest.raises(CospeechError, match=r"and 0 s .* needs 30 s"):
            build_posture_model_files(corpus, tmp_path / "pack")
    assert not (tmp_path / "pack").exists()


def test_learn_style_learns_posture_and_keeps_the_other_styles(tmp_path, write_corpus, generate_take, monkeypatch):
    from cospeech.core.models.styles import StyleConditioning

    conditioning = StyleConditioning.from_style_weights(np.eye(6)[0])
    monkeypatch.setattr("cospeech.training.style.task.search_style_closest_to_speaker", lambda *_: conditioning)
    corpus = write_corpus(Hero=generate_take(20, "Assertive").lower_body.positions)
    overrides = {"steps": 1, "batch_size": 8, "generated_minutes": 0.1}
    learn_style(BUNDLED_PACKS_DIRECTORY / "seeg", "Hero", corpus, tmp_path / "pack", overrides, "cpu")
    styles = load_posture_clips_and_styles(tmp_path / "pack").styles
    learned, expected = styles.pop("hero"), styles["assertive"]
    assert styles == load_posture_clips_and_styles().styles
    for name in ("stance_width_m", "stagger_m", "lean_m", "shift_size_m"):
        assert getattr(learned, name) == pytest.approx(getattr(expected, name), abs=0.02)


def test_the_documented_command_reproduces_the_bundled_pack(shared, tmp_path):
    clips = build_posture_model_files(shared / "motion", tmp_path)
    bundled = PostureClips.load_posture_clips_file(BUNDLED_POSTURE_DIRECTORY / "posture.safetensors")
    for name, values in vars(clips).items():
        np.testing.assert_allclose(values, getattr(bundled, name), atol=1e-3)
    assert read_posture_styles(tmp_path) == read_posture_styles(BUNDLED_POSTURE_DIRECTORY)
