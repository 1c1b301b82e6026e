import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from cospeech.core.alignment import verification, viseme_alignment, word_timing
from cospeech.core.alignment.aligner import WordAligner
from cospeech.core.alignment.cache import CACHE_DIRECTORY_VARIABLE
from cospeech.core.alignment.transcription import match_transcript_words_to_script
from cospeech.core.alignment.word_timing import (
    align_subtitle_cues_to_audio,
    align_transcript_to_audio,
    align_transcripts_to_audio_batch,
)
from cospeech.core.audio.decoding import read_audio
from cospeech.core.downloads import ALIGNER_MODEL, DownloadableModel
from cospeech.core.errors import CospeechError
from cospeech.core.speech import SAMPLE_RATE, Cue, Tag, Word
from cospeech.core.text.files import read_subtitle_cues_from_file
from cospeech.core.text.words import group_words_into_cues, join_words


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_DIRECTORY_VARIABLE, str(tmp_path))


@pytest.fixture
def no_aligner(monkeypatch):
    monkeypatch.setattr(DownloadableModel, "find_local_directory", lambda _: None)


@pytest.fixture(params=["visemes", "whisper"])
def single_aligner(request, monkeypatch):
    """Disable one of the two aligners."""
    if request.param == "visemes":
        monkeypatch.setattr(WordAligner, "load_model", None)
    else:
        monkeypatch.setattr(viseme_alignment, "_MIN_DICTIONARY_FRACTION", 2)


@pytest.fixture(scope="module")
def speech_directory(shared):
    if not ALIGNER_MODEL.find_local_directory():
        pytest.skip("needs the word aligner")
    return shared / "cases" / "speech"


@pytest.fixture(scope="module")
def audiobook_excerpt(shared, speech_directory):
    """Return about 35 s of an audiobook, and its published word times."""
    entry = json.loads((shared / "speech" / "index.json").read_bytes())[0]
    words = [
        word
        for cue in read_subtitle_cues_from_file(shared / "speech" / entry["transcript"])
        for word in cue.words
        if word.end_s < 35
    ]
    return read_audio(shared / "speech" / entry["file"])[: int(words[-1].end_s * SAMPLE_RATE)], words


def synthesize_noise_bursts(*spans, duration_s=6):
    time = np.arange(duration_s * SAMPLE_RATE) / SAMPLE_RATE
    is_active = sum((start <= time) & (time < end) for start, end in spans)
    return (np.random.default_rng(0).normal(size=len(time)) * (0.001 + 0.1 * is_active)).astype(np.float32)


def assert_word_times_match(words, expected_words, offset_s=0):
    assert [word.text for word in words] == [word.text for word in expected_words]
    errors = [
        abs(actual.start_s - offset_s - expected.start_s)
        for actual, expected in zip(words, expected_words, strict=True)
    ]
    assert np.median(errors) <= 0.08
    assert np.quantile(errors, 0.9) < 0.25


def test_missing_aligner_estimates_times_from_voice_activity_and_adds_a_note(no_aligner):
    speech = align_transcript_to_audio(
        synthesize_noise_bursts((1, 2), (4, 5)), [Cue("<i>ANN: one two</i> [music] [shrug] six ten")]
    )
    assert [(word.text, word.start_s) for word in speech.words] == [("one", 1), ("two", 1.5), ("six", 4), ("ten", 4.5)]
    assert speech.tags == (Tag("shrug", 4, 4.5),)
    assert "not downloaded" in speech.notes[0]
    with pytest.raises(CospeechError, match="not downloaded"):
        align_subtitle_cues_to_audio(speech.samples)


def test_provided_word_times_are_unchanged(no_aligner):
    words = (Word("So", 0.123456, 0.5), Word("big.", 2.5, 3))
    speech = align_transcript_to_audio(
        synthesize_noise_bursts((4, 5)), [Cue("So [big] big.", 0, 3, words=words), Cue("[rest]", 4, 5)]
    )
    assert (speech.words, speech.tags, speech.notes) == (words, (Tag("big", 2.5, 3), Tag("rest", 4, 5)), ())


def test_speaker_filter_applies_to_untimed_dialogue(no_aligner):
    speech = align_transcript_to_audio(
        synthesize_noise_bursts((1, 2), (4, 5)), [Cue("ANN: [me] one two\nBOB: six [you] ten")], speaker="Bob"
    )
    assert [(word.text, word.start_s) for word in speech.words] == [("six", 4), ("ten", 4.5)]
    assert [tag.name for tag in speech.tags] == ["you"]


def test_subtitles_outside_the_audio_add_a_note(no_aligner):
    speech = align_transcript_to_audio(synthesize_noise_bursts((1, 2)), [Cue("Here", 1, 2), Cue("Gone", 3601, 3602)])
    assert [word.text for word in speech.words] == ["Here"]
    assert "1 of 2 subtitles lie outside" in speech.notes[0]


def test_random_cues_yield_ordered_words_inside_the_audio(no_aligner):
    rng = np.random.default_rng(0)
    pieces = ["a", "longer,", "[rest]", "[big]", "ANN:", "(", "\n", "日本語", "...", "♪"]
    for _ in range(200):
        samples = synthesize_noise_bursts((0.2, 0.7), duration_s=2)[: rng.choice([1, 800, 32000])]
        times = [rng.uniform(-1, 3, 2).tolist() if rng.random() < 0.8 else () for _ in range(rng.integers(4))]
        speech = align_transcript_to_audio(
            samples, [Cue(" ".join(rng.choice(pieces, rng.integers(9))), *interval) for interval in times]
        )
        assert all(0 <= word.start_s <= word.end_s <= speech.duration_s for word in speech.words)
        assert sorted(speech.words, key=lambda word: word.start_s) == list(speech.words)


def test_anchors_follow_repetitive_text_in_order():
    verse = [f"{a}{b}{c}" for a in ("ka", "mo", "ti", "su") for b in ("len", "dor", "bis") for c in "aeiou"]
    transcript = [Word("huh" if index % 7 == 3 else text, index, index + 1) for index, text in enumerate(verse * 6)]
    anchor_words = match_transcript_words_to_script(verse * 6, transcript)
    assert len(anchor_words) > 0.7 * len(transcript)
    assert all(index == heard_index for index, heard_index in anchor_words)


def test_late_subtitles_are_aligned_and_cached(audiobook_excerpt, single_aligner, monkeypatch):
    samples, expected_words = audiobook_excerpt
    cues = [Cue(cue.text, cue.start_s + 0.9, cue.end_s + 0.9) for cue in group_words_into_cues(expected_words)]
    speech = align_transcript_to_audio(samples, cues)
    assert_word_times_match(speech.words, expected_words)
    assert not speech.notes
    monkeypatch.setattr(WordAligner, "load_model", None)
    monkeypatch.setattr(viseme_alignment, "compute_sound_probabilities", None)
    assert align_transcript_to_audio(samples.copy(), cues).words == speech.words


def test_long_script_is_aligned_despite_leading_silence_and_unspoken_heading(audiobook_excerpt, single_aligner):
    samples, expected_words = audiobook_excerpt
    heading = "Draft seven of the narration, with changes from the Tuesday meeting and some remarks for the studio."
    words = align_transcript_to_audio(
        np.pad(samples, (40 * SAMPLE_RATE, 0)), [Cue(f"{heading}\n{join_words(word.text for word in expected_words)}")]
    ).words
    assert_word_times_match(words[-len(expected_words) :], expected_words, 40)
    assert all(word.start_s > 38 for word in words)


@pytest.mark.parametrize("gain", [1e-3, 30])
def test_very_quiet_and_clipped_speech_is_aligned(speech_directory, gain):
    expected_words = [
        word
        for cue in read_subtitle_cues_from_file(speech_directory / "austen_librivox.words.json")
        for word in cue.words
    ]
    samples = (gain * read_audio(speech_directory / "austen_librivox.wav")).clip(-1, 1)
    assert_word_times_match(
        align_transcript_to_audio(
            samples, read_subtitle_cues_from_file(speech_directory / "austen_librivox.txt")
        ).words,
        expected_words,
    )


def test_other_languages_are_aligned_independently_of_batching(speech_directory, monkeypatch, tmp_path):
    paths = [speech_directory / "japanese_commonvoice.mp3", speech_directory / "spanish_mls.opus"]
    recordings = [(read_audio(path), read_subtitle_cues_from_file(path.with_suffix(".txt"))) for path in paths]
    japanese, spanish = align_transcripts_to_audio_batch(recordings)
    assert not japanese.notes + spanish.notes
    assert len(japanese.words) > 4
    assert 0.8 < japanese.words[0].start_s < 1.2
    monkeypatch.setenv(CACHE_DIRECTORY_VARIABLE, str(tmp_path / "other"))
    assert align_transcript_to_audio(*recordings[1]).words == spanish.words


def test_mismatched_text_adds_a_note(speech_directory):
    speech = align_transcript_to_audio(
        read_audio(speech_directory / "spanish_mls.opus"),
        read_subtitle_cues_from_file(speech_directory / "austen_librivox.txt"),
    )
    assert "not recognised" in speech.notes[0]


def test_common_line_that_is_not_spoken_adds_a_note(speech_directory):
    samples = read_audio(speech_directory / "austen_librivox.wav")
    assert "not recognised" in align_transcript_to_audio(samples, [Cue("I know.")]).notes[0]
    assert not align_transcript_to_audio(
        samples, read_subtitle_cues_from_file(speech_directory / "austen_librivox.txt")
    ).notes


@pytest.mark.parametrize("template", ["{} Bring the lantern down here.", "Take four, with the new opening. {}"])
def test_unspoken_sentence_of_a_short_script_is_omitted(speech_directory, template, single_aligner):
    expected_words = [
        word
        for cue in read_subtitle_cues_from_file(speech_directory / "austen_librivox.words.json")
        for word in cue.words
    ]
    script = template.format(join_words(word.text for word in expected_words) + ".")
    speech = align_transcript_to_audio(read_audio(speech_directory / "austen_librivox.wav"), [Cue(script)])
    assert_word_times_match([Word(word.text.rstrip("."), word.start_s, 0) for word in speech.words], expected_words)
    assert "left out" in speech.notes[0]


def test_unspoken_sentences_inside_a_long_script_are_omitted_without_whisper(audiobook_excerpt, monkeypatch):
    samples, expected_words = audiobook_excerpt
    monkeypatch.setattr(WordAligner, "load_model", None)
    texts = [word.text for word in expected_words]
    for index in [index for index, text in enumerate(texts) if text.endswith(".")][:2]:
        texts[index] += " Bring the lantern down here. Quickly, before the tide turns!"
    speech = align_transcript_to_audio(samples, [Cue(" ".join(texts))])
    assert_word_times_match(speech.words, expected_words)
    assert "left out" in speech.notes[0]


@pytest.mark.parametrize(("gap_gain", "expected_passage_count"), [(0, 1), (1, 0)])
def test_sentence_is_not_omitted_if_its_gap_has_speech_that_the_viseme_network_misses(
    speech_directory, monkeypatch, gap_gain, expected_passage_count
):
    line = read_audio(speech_directory / "austen_librivox.wav")
    probabilities = viseme_alignment.compute_sound_probabilities(np.concatenate([line, 0 * line]))
    monkeypatch.setattr(viseme_alignment, "compute_sound_probabilities", lambda _: probabilities)
    script = (speech_directory / "austen_librivox.txt").read_text().strip() + ". Bring the lantern down here."
    samples = np.concatenate([line, gap_gain * line])
    passages = viseme_alignment.align_script_to_visemes(samples, script.split(), None, lambda *_: None)
    assert len(passages) == expected_passage_count


def test_script_that_fits_the_sounds_gets_no_note_when_whisper_mishears_it(speech_directory, monkeypatch):
    monkeypatch.setattr(viseme_alignment, "_MAX_CONFIRMED_DEFICIT", 0)
    monkeypatch.setattr(word_timing, "does_alignment_prove_text_is_spoken", lambda _: False)
    monkeypatch.setattr(word_timing, "does_audio_raise_text_probability", lambda *_: False)
    monkeypatch.setattr(word_timing, "does_transcript_confirm_script", lambda *_: False)
    cues = read_subtitle_cues_from_file(speech_directory / "austen_librivox.txt")
    assert not align_transcript_to_audio(read_audio(speech_directory / "austen_librivox.wav"), cues).notes


@pytest.mark.parametrize("is_correct", [True, False])
def test_comparison_with_silence_decides_if_transcription_fails(speech_directory, monkeypatch, is_correct):
    monkeypatch.setattr(viseme_alignment, "_MIN_DICTIONARY_FRACTION", 2)
    monkeypatch.setattr(word_timing, "does_alignment_prove_text_is_spoken", lambda _: False)
    monkeypatch.setattr(verification, "_PLAUSIBLE_LOG_PROBABILITY", 0)
    monkeypatch.setattr(WordAligner, "transcribe_audio_clips", lambda _, clips: [""] * len(clips))
    text = (speech_directory / "austen_librivox.txt").read_text() if is_correct else "How are you doing today?"
    speech = align_transcript_to_audio(read_audio(speech_directory / "austen_librivox.wav"), [Cue(text)])
    assert bool(speech.notes) != is_correct


def test_english_translation_of_foreign_speech_adds_a_note(speech_directory):
    text = (
        "The surprise and displeasure that the substitution of one sister-in-law for another caused Wentworth, the "
        "expression that appeared on his face, the astonishment that he showed and the barely repressed words that "
        "came to his lips while Charles was speaking to him."
    )
    assert align_transcript_to_audio(read_audio(speech_directory / "spanish_mls.opus"), [Cue(text)]).notes


def test_clear_english_is_aligned_without_the_download(audiobook_excerpt, no_aligner):
    samples, expected_words = audiobook_excerpt
    speech = align_transcript_to_audio(samples, [Cue(join_words(word.text for word in expected_words))])
    assert_word_times_match(speech.words, expected_words)
    assert "not downloaded, so only clear English" in speech.notes[0]


def test_unspoken_end_of_a_long_script_is_omitted_despite_trailing_noise(audiobook_excerpt):
    samples, expected_words = audiobook_excerpt
    samples = np.concatenate([samples, synthesize_noise_bursts((1, 6))])
    script = f"{join_words(word.text for word in expected_words)}. Bring the lantern down here before the tide turns."
    assert len(align_transcript_to_audio(samples, [Cue(script)]).words) == len(expected_words)


@pytest.mark.parametrize("text", ["", "[music]"])
def test_text_without_words_adds_a_note(no_aligner, text):
    assert "was not used" in align_transcript_to_audio(synthesize_noise_bursts((1, 2)), [Cue(text)]).notes[0]


def test_speech_has_the_given_language_or_that_of_its_words(no_aligner):
    samples = synthesize_noise_bursts((1, 2))
    assert align_transcript_to_audio(samples, [Cue("No.")]).language == "en"
    assert align_transcript_to_audio(samples, [Cue("No.")], language="pt").language == "pt"
    assert align_transcript_to_audio(samples, [Cue("Je ne sais pas, on verra demain.")]).language == "fr"


def test_speech_is_transcribed_unless_disabled(speech_directory):
    samples = read_audio(speech_directory / "jfk_inaugural.flac")
    assert "what you can do for your country" in " ".join(cue.text for cue in align_subtitle_cues_to_audio(samples))
    assert align_transcript_to_audio(samples, [Cue("[rest]", 0, 1)]).words
    assert not align_transcript_to_audio(samples, transcribe=False).words


def test_silence_noise_and_music_yield_no_words(speech_directory):
    film_audio = read_audio(speech_directory / "tears_of_steel.webm")[: 40 * SAMPLE_RATE]
    sounds = [
        np.zeros(48000, np.float32),
        synthesize_noise_bursts(),
        synthesize_noise_bursts((1, 1.3), (2, 2.3), (4, 5)),
        film_audio,
    ]
    assert [speech.words for speech in align_transcripts_to_audio_batch([(sound, ()) for sound in sounds])] == [()] * 4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_word_times_match_cpu(audiobook_excerpt, monkeypatch, tmp_path):
    monkeypatch.setattr(viseme_alignment, "_MIN_DICTIONARY_FRACTION", 2)
    samples, expected_words = audiobook_excerpt
    cues = [Cue(join_words(word.text for word in expected_words))]
    cpu_words = align_transcript_to_audio(samples, cues).words
    monkeypatch.setenv(CACHE_DIRECTORY_VARIABLE, str(tmp_path / "other"))
    assert_word_times_match(align_transcript_to_audio(samples, cues, device="cuda").words, cpu_words)


def test_provided_word_times_do_not_import_torch_and_whisper_does_not_import_transformers():
    code = (
        "import sys, numpy; from cospeech.core.speech import *;"
        "from cospeech.core.alignment.word_timing import align_transcript_to_audio;"
        "align_transcript_to_audio(numpy.ones(999), [Cue('a', words=(Word('a', 0, 1),))]);"
        "assert 'torch' not in sys.modules; import cospeech.core.alignment.whisper;"
        "assert 'transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
