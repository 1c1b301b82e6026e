from collections import Counter

import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.gestures import MEANINGS
from cospeech.core.text.normalization import normalize_word
from cospeech.training.text_corpus.lexicon import (
    HELD_OUT_MEANINGS,
    HELD_OUT_WORDS,
    PHRASES,
    drop_gestures_of_negated_words,
    label_words_with_gesture_meanings,
)
from cospeech.training.text_corpus.lines import SCRIPT_SPLITS, ScriptLine, read_labelled_script_lines
from cospeech.training.text_corpus.negations import insert_negation_phrases


def test_labels_and_traps_are_parsed_from_markup():
    line = ScriptLine.parse_gesture_meaning_markup("{!no:No} doubt, it's {big:huge}!")
    assert line == ScriptLine(("No", "doubt,", "it's", "huge!"), (None, None, None, "big"), ((0, "no"),))


@pytest.mark.parametrize("markup", ["It's {large:huge}.", "It's {big:so huge}.", "It's {huge}."])
def test_a_malformed_label_is_rejected(markup):
    with pytest.raises(CospeechError, match="It's"):
        ScriptLine.parse_gesture_meaning_markup(markup)


def test_training_lines_cover_every_meaning_and_negative_examples():
    lines = read_labelled_script_lines("train")
    counts = Counter(meaning for line in lines for meaning in line.meanings)
    assert min(counts[meaning] for meaning in MEANINGS) >= 60
    assert sum(not any(line.meanings) for line in lines) >= len(lines) / 5
    assert sum(bool(line.traps) for line in lines) >= 200


def test_no_line_is_repeated_within_or_between_splits():
    counts = Counter(line.text for split in SCRIPT_SPLITS for line in read_labelled_script_lines(split))
    assert [text for text, count in counts.items() if count > 1] == []


def test_held_out_synonyms_are_in_no_training_line_and_not_in_the_lexicon():
    assert not HELD_OUT_WORDS & {
        normalize_word(word) for line in read_labelled_script_lines("train") for word in line.words
    }
    assert not HELD_OUT_WORDS & {word for phrase in PHRASES for word in phrase}


def test_unseen_synonyms_are_in_no_training_line():
    pairs = (
        pair for line in read_labelled_script_lines("unseen") for pair in zip(line.words, line.meanings, strict=True)
    )
    unseen = {normalize_word(word) for word, meaning in pairs if meaning}
    assert len(unseen) > 100
    assert not unseen & {normalize_word(word) for line in read_labelled_script_lines("train") for word in line.words}


def test_final_synonyms_are_in_no_other_split_and_not_in_the_lexicon():
    lines = read_labelled_script_lines("final_synonyms")
    synonyms = {
        normalize_word(word)
        for line in lines
        for word, meaning in zip(line.words, line.meanings, strict=True)
        if meaning
    }
    other_lines = [
        line for split in SCRIPT_SPLITS if split != "final_synonyms" for line in read_labelled_script_lines(split)
    ]
    assert len(synonyms) == 100
    assert not synonyms & {normalize_word(word) for line in other_lines for word in line.words}
    assert not synonyms & {word for phrase in PHRASES for word in phrase}


def test_the_test_splits_cover_what_they_measure():
    assert {meaning for line in read_labelled_script_lines("test") for meaning in line.meanings} >= set(MEANINGS)
    labelled = {
        normalize_word(word): meaning
        for line in read_labelled_script_lines("synonyms")
        for word, meaning in zip(line.words, line.meanings, strict=True)
    }
    assert {word: labelled.get(word) for word in HELD_OUT_WORDS} == HELD_OUT_MEANINGS
    assert all(line.traps for line in read_labelled_script_lines("idioms"))


def test_the_documented_overlap_of_the_idioms_split_with_the_lexicon_is_current():
    lines = read_labelled_script_lines("idioms")
    labels = [label_words_with_gesture_meanings(line.words)[index] for line in lines for index, _ in line.traps]
    assert (labels.count(None), len(labels)) == (50, 59)  # as stated in docs/scripts.md


def test_each_negated_line_has_a_positive_form_with_the_same_gesture():
    negated, affirmative = read_labelled_script_lines("negated"), read_labelled_script_lines("affirmative")
    assert len(negated) == 40
    assert [[meaning for _, meaning in line.traps] for line in negated] == [
        list(filter(None, line.meanings)) for line in affirmative
    ]


def test_no_training_line_labels_a_gesture_that_its_negation_cancels():
    lines = read_labelled_script_lines("train")
    lines += insert_negation_phrases(lines, 200)
    assert [
        line.text for line in lines if tuple(drop_gestures_of_negated_words(line.words, line.meanings)) != line.meanings
    ] == []
