import numpy as np
import pytest
from cospeech.core.face import ARKIT_MOUTH_CHANNELS, VISEME_CHANNELS, FaceMotion
from cospeech.core.models.face.mouth import generate_lip_sync_weights
from cospeech.core.models.face.sounds import SOUND_CLASSES, SOUND_INDEX, SOUND_RATE_HZ
from cospeech.core.models.face.spelling import predict_lip_contacts_from_spelling
from cospeech.core.models.face.tracks import FACE_FPS, find_true_run_ranges
from cospeech.core.speech import Word


def build_probabilities(*intervals):
    """Return certain probabilities for (sound, duration_s) intervals."""
    sounds = [SOUND_INDEX[sound] for sound, duration_s in intervals for _ in range(round(duration_s * SOUND_RATE_HZ))]
    return np.eye(len(SOUND_CLASSES), dtype=np.float32)[sounds]


def articulate_face(probabilities, opening=1.0, words=(), language="en"):
    ones = np.ones(len(probabilities) * FACE_FPS // SOUND_RATE_HZ)
    values = np.hstack(generate_lip_sync_weights(probabilities, opening * ones, ones, words, language))
    return FaceMotion(FACE_FPS, VISEME_CHANNELS + ARKIT_MOUTH_CHANNELS, values)


def sample_channel(face, name, times_s):
    return np.interp(np.multiply(times_s, face.fps), np.arange(len(face.values)), face.get_face_channel_weights(name))


@pytest.mark.parametrize("phase", np.linspace(0, 1, 5))
def test_brief_uncertain_bilabial_closes_fully_on_a_frame_at_24_fps(phase):
    probabilities = build_probabilities(("aa", 0.5), ("PP", 0.04), ("aa", 0.5))
    face = articulate_face(0.4 * probabilities + 0.6 * build_probabilities(("aa", 1.04)))
    times_s = (np.arange(24) + phase) / 24
    closure_s = times_s[sample_channel(face, "viseme_PP", times_s).argmax()]
    assert closure_s == pytest.approx(0.5, abs=0.05)
    assert sample_channel(face, "viseme_PP", closure_s) == pytest.approx(1)
    assert sample_channel(face, "jawOpen", closure_s) == pytest.approx(sample_channel(face, "mouthClose", closure_s))
    assert sample_channel(face, "mouthLowerDownLeft", closure_s) == pytest.approx(0)


def test_lower_lip_touches_the_teeth_on_a_labiodental():
    face = articulate_face(build_probabilities(("aa", 0.5), ("FF", 0.08), ("aa", 0.5)))
    assert sample_channel(face, "viseme_FF", 0.5) == pytest.approx(1)
    assert sample_channel(face, "mouthRollLower", 0.5) > 0.5
    assert sample_channel(face, "jawOpen", 0.5) < 0.1


def test_lips_round_during_the_consonant_before_a_rounded_vowel():
    rounded, spread = (articulate_face(build_probabilities(("I", 0.4), ("DD", 0.14), (vowel, 0.3))) for vowel in "UI")
    assert sample_channel(rounded, "mouthPucker", 0.45) > 0.3
    assert sample_channel(spread, "mouthPucker", 0.45) == 0


def test_jaw_follows_the_vowel_and_the_opening():
    def measure_jaw(vowel, opening=1.0):
        return sample_channel(articulate_face(build_probabilities((vowel, 1)), opening), "jawOpen", 0.5)

    assert measure_jaw("aa") > 1.3 * measure_jaw("E") > 2 * measure_jaw("I")
    assert measure_jaw("aa", 0.5) == pytest.approx(measure_jaw("aa") / 2, rel=0.05)


def test_mouth_rests_for_a_whole_pause_and_ignores_a_click_in_it():
    face = articulate_face(build_probabilities(("sil", 0.4), ("DD", 0.02), ("sil", 0.58), ("aa", 0.5), ("sil", 0.5)))
    assert not face.values[: round(0.98 * FACE_FPS), 1:].any()
    assert not face.values[round(1.5 * FACE_FPS) :, 1:].any()
    assert sample_channel(face, "jawOpen", 1.04) > 0.4


def test_mouth_leads_the_sound_within_a_phrase():
    face = articulate_face(build_probabilities(("I", 0.5), ("aa", 0.5)))
    assert sample_channel(face, "viseme_aa", 0.48) > sample_channel(face, "viseme_I", 0.48)


def test_bilabial_that_starts_a_phrase_closes_fully_without_disturbing_the_pause():
    face = articulate_face(build_probabilities(("sil", 1), ("PP", 0.04), ("aa", 0.5)))
    assert not face.values[: round(0.98 * FACE_FPS), 1:].any()
    assert sample_channel(face, "viseme_PP", 1.03) == pytest.approx(1)


def test_improbable_visemes_have_no_weight():
    face = articulate_face(0.75 * build_probabilities(("aa", 1)) + 0.25 * build_probabilities(("E", 1)))
    assert not face.get_face_channel_weights("viseme_E").any()


@pytest.mark.parametrize(
    ("text", "language", "expected_counts"),
    [
        ("Remember,", "en", (2, 0)),
        ("photograph", "en", (0, 2)),
        ("psalm", "en", (1, 0)),
        ("doubt", "en", (0, 0)),
        ("enough", "en", (0, 1)),
        ("through", "en", (0, 0)),
        ("¿Vamos?", "es", (2, 0)),
        ("temps", "fr", (0, 0)),
        ("mémoire", "fr", (2, 0)),
        ("Wimper", "de", (1, 1)),
        ("Москва", "ru", (1, 1)),
        ("こんばんは", "ja", (1, 0)),
        ("엄마", "ko", (1, 0)),
        ("mapa", "xx", (2, 0)),
        ("...", "en", (0, 0)),
    ],
)
def test_spelling_gives_the_number_of_bilabials_and_labiodentals(text, language, expected_counts):
    spelled = (predict_lip_contacts_from_spelling([Word(text, 1, 2)], language, name)[0] for name in ("PP", "FF"))
    assert tuple(len(word.contact_times_s) for word in spelled) == expected_counts


def find_closure_times_s(bilabial_probability, words):
    """The audio has one possible bilabial, from 0.5 to 0.58 s."""
    bilabial, nasal = (build_probabilities(("aa", 0.5), (sound, 0.08), ("aa", 0.5)) for sound in ("PP", "nn"))
    face = articulate_face(bilabial_probability * bilabial + (1 - bilabial_probability) * nasal, words=words)
    return (find_true_run_ranges(face.get_face_channel_weights("viseme_PP") == 1).mean(1) / FACE_FPS).tolist()


@pytest.mark.parametrize("time_error_s", [-0.08, 0, 0.08])
def test_spelling_closes_the_lips_on_a_faint_bilabial_at_the_time_of_the_audio(time_error_s):
    assert not find_closure_times_s(0.02, ())
    words = [Word("ama", 0.3 + time_error_s, 0.76 + time_error_s)]
    assert find_closure_times_s(0.02, words) == pytest.approx([0.5], abs=0.03)


@pytest.mark.parametrize(
    ("text", "bilabial_probability", "expected_count"),
    [("ana", 0.5, 0), ("ana", 0.99, 1), ("ama", 0, 0), ("1,000,000", 0.5, 1), ("山", 0.5, 1)],
)
def test_spelling_overrides_only_uncertain_audio_and_only_if_it_is_alphabetic(
    text, bilabial_probability, expected_count
):
    assert len(find_closure_times_s(bilabial_probability, [Word(text, 0.3, 0.76)])) == expected_count


def test_words_outside_the_audio_are_ignored():
    words = [Word("mum", -3, -2), Word("map", 0, 0), Word("bob", 5, 6)]
    assert find_closure_times_s(0.5, words) == find_closure_times_s(0.5, ())


def test_weights_are_consistent_for_any_probabilities():
    probabilities = np.random.default_rng(0).dirichlet(np.full(len(SOUND_CLASSES), 0.1), 300).repeat(3, 0)
    face = articulate_face(probabilities, opening=1.5)
    np.testing.assert_allclose(face.values[:, : len(VISEME_CHANNELS)].sum(1), 1, atol=1e-5)
    assert (face.get_face_channel_weights("mouthClose") <= face.get_face_channel_weights("jawOpen")).all()
