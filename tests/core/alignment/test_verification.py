import pytest
from cospeech.core.alignment.transcription import match_transcript_words_to_script
from cospeech.core.alignment.verification import compute_substring_distance, find_unspoken_words
from cospeech.core.speech import Word

FIRST, SECOND = "The harbour was empty that morning.", "Nobody could explain where the boats had gone."
UNSPOKEN = "Quick, fetch my violin!"


def list_spoken_words(script, heard_text, skipped_speech_s=0):
    script = script.split()
    transcript = [Word(text, 0.3 * index, 0.3 * index + 0.3) for index, text in enumerate(heard_text.split())]
    anchors = match_transcript_words_to_script(script, transcript)
    is_unspoken = find_unspoken_words(script, transcript, anchors, lambda *_: skipped_speech_s)
    return [word for word, flag in zip(script, is_unspoken, strict=True) if not flag]


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("heard_text", [f"{FIRST} {SECOND}", f"A{FIRST[3:-8]}evening. {SECOND[:-5]}come."])
def test_unspoken_sentence_is_found_and_misheard_neighbours_are_kept(index, heard_text):
    sentences = [FIRST, SECOND]
    sentences.insert(index, UNSPOKEN)
    assert list_spoken_words(" ".join(sentences), heard_text) == f"{FIRST} {SECOND}".split()


def test_sentence_that_whisper_skipped_is_kept_if_there_is_speech_for_it():
    assert list_spoken_words(f"{FIRST} {UNSPOKEN}", FIRST, skipped_speech_s=1.2) == f"{FIRST} {UNSPOKEN}".split()


def test_excerpt_is_found_far_into_a_script():
    assert list_spoken_words(f"{UNSPOKEN} " * 100 + SECOND, SECOND) == SECOND.split()


@pytest.mark.parametrize(
    ("pattern", "text", "expected"), [("boat", "theboats", 0), ("boat", "abaota", 2), ("ab", "", 2)]
)
def test_substring_distance(pattern, text, expected):
    assert compute_substring_distance(pattern, text) == expected
