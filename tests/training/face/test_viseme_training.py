from pathlib import Path

import cospeech
import numpy as np
import pytest
from cospeech.core.audio.decoding import read_audio
from cospeech.core.errors import CospeechError
from cospeech.core.models.face.network import compute_mel_power, normalize_mel_power
from cospeech.core.models.face.sounds import SOUND_CLASSES, SOUND_INDEX, SOUND_RATE_HZ
from cospeech.core.speech import Speech, Word
from cospeech.core.text.files import read_subtitle_cues_from_file
from cospeech.training.face.teacher import PhoneAligner, convert_phones_to_sound_classes
from cospeech.training.face.train import TrainingBudget, train_and_save_lip_sync_model, train_viseme_network


@pytest.fixture(scope="module")
def speech():
    path = Path(cospeech.__file__).parent / "blender_addon" / "demo" / "demo_line.ogg"
    return Speech(
        read_audio(path),
        tuple(word for cue in read_subtitle_cues_from_file(path.with_suffix(".json")) for word in cue.words),
    )


@pytest.fixture(scope="module")
def clips(speech):
    pytest.importorskip("pocketsphinx")
    return list(PhoneAligner({}).split_speech_and_align_phones(speech))


def test_diphthong_is_split_and_h_takes_the_shape_of_its_vowel():
    starts_s, sounds = convert_phones_to_sound_classes([("HH", 1.0, 1.1), ("OW", 1.1, 1.3), ("M", 1.3, 1.4)])
    assert [SOUND_CLASSES[sound] for sound in sounds] == ["sil", "O", "U", "PP", "sil"]
    assert starts_s == pytest.approx([0, 1.0, 1.23, 1.3, 1.4])


def test_teacher_finds_the_bilabials_of_the_text(speech, clips):
    expected_count = sum(letter in "pbm" for word in speech.words for letter in word.text.lower())
    assert sum((clip.sounds == SOUND_INDEX["PP"]).sum() for clip in clips) == pytest.approx(expected_count, abs=2)


def test_teacher_omits_words_outside_its_dictionary(speech):
    pytest.importorskip("pocketsphinx")
    assert not list(PhoneAligner({}).split_speech_and_align_phones(Speech(speech.samples, (Word("qzxqz", 1, 2),))))


def test_training_fits_the_teacher(clips, monkeypatch):
    monkeypatch.setattr("cospeech.training.face.augmentation._BACKGROUND_COUNT", 10)
    clip = clips[0]
    network = train_viseme_network({"speaker": [clip]}, TrainingBudget(40))
    predicted = network.predict_speech_sound_probabilities(normalize_mel_power(compute_mel_power(clip.samples))).argmax(
        1
    )
    assert (predicted == clip.get_sound_classes_at_times(np.arange(len(predicted)) / SOUND_RATE_HZ)).mean() > 0.6


def test_second_alignment_comes_from_the_cache(speech, clips, monkeypatch):
    monkeypatch.delattr(PhoneAligner, "_align_phones")
    cached_clips = list(PhoneAligner({}).split_speech_and_align_phones(speech))
    assert [clip.starts_s.tolist() for clip in cached_clips] == [clip.starts_s.tolist() for clip in clips]


def test_budget_stops_at_its_first_limit_and_must_be_positive():
    assert len(list(TrainingBudget(4, minutes=1e6).iterate_progress_fractions())) == 4
    with pytest.raises(CospeechError, match="--minutes"):
        TrainingBudget(minutes=0)


def test_warm_start_without_weights_fails_before_any_alignment(tmp_path):
    with pytest.raises(CospeechError, match="go_on"):
        train_and_save_lip_sync_model(tmp_path, tmp_path, TrainingBudget(), warm_start=True)
