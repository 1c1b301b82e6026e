import shutil
from pathlib import Path

import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.models.gestran.weights import MEANING_HEAD_FILENAME, TRANSLATOR_FILENAME
from cospeech.core.models.loading import load_model
from cospeech.core.models.pack import BUNDLED_PACKS_DIRECTORY
from cospeech.training.train import train_named_model

STAGE_SETTINGS = {"steps": 5, "negated_lines": 200, "most_recordings": 2}


def test_stage_writes_only_the_head_and_a_warm_start_keeps_it(
    trained, toy_corpus, tiny_settings, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    pack = shutil.copytree(trained[0], tmp_path / "gestran")
    train_named_model("meanings", toy_corpus, Path("gestran"), overrides=STAGE_SETTINGS)  # also a bundled pack's name
    assert (pack / TRANSLATOR_FILENAME).read_bytes() == (trained[0] / TRANSLATOR_FILENAME).read_bytes()
    offsets = load_model(pack, "cpu").translator.meaning_head.negation_offsets
    assert offsets.any()
    train_named_model(
        "gestran", toy_corpus, pack, overrides=tiny_settings | {"steps": 1, "go_on": True, "learning_rate": 1e-9}
    )
    assert not (pack / MEANING_HEAD_FILENAME).exists()
    assert load_model(pack, "cpu").translator.meaning_head.negation_offsets.tolist() == offsets.tolist()


def test_stage_rejects_a_pack_of_another_model(toy_corpus, tmp_path):
    shutil.copy(BUNDLED_PACKS_DIRECTORY / "seeg/pack.json", tmp_path)
    with pytest.raises(CospeechError, match="must hold a GesTran"):
        train_named_model("meanings", toy_corpus, tmp_path)
