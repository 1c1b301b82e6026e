import numpy as np
import pytest
from cospeech.training.text_corpus.lexicon import label_words_with_gesture_meanings, substitute_synonyms
from cospeech.training.text_corpus.lines import ScriptLine, read_labelled_script_lines


@pytest.mark.parametrize(
    "markup",
    [
        "{me:i} have no {shrug:idea} {question:why} it was so {big:huge}",
        "NO DOUBT THERE WAS A {small:TINY} HOUSE OVER {there:THERE}",
        "{stop:wait} a second and calm down",
        "{no:No}, doubt is healthy.",
        "“{me:I\N{RIGHT SINGLE QUOTATION MARK}m} {here:here}!”",
        "{question:Who} left? The man who sang.",
        "it was you know a mess",
        "Do {you:you} know him?",
        "— on the {contrast:other} hand",
        "",
        "It is {no:not} big, it is {small:tiny}, and {no:nobody} told {you:you}.",
        "It is not only {big:big}, it is far from good.",
        "Step {first:1} took {second:2} days in 1984, and the {third:3rd} cost 2,000 or 2.5 times that.",
    ],
)
def test_words_are_labelled_by_their_sense_in_any_case_and_punctuation(markup):
    line = ScriptLine.parse_gesture_meaning_markup(markup)
    assert tuple(label_words_with_gesture_meanings(line.words)) == line.meanings


def test_the_lexicon_labels_no_trap_of_the_training_lines():
    mislabelled = [
        line.text
        for line in read_labelled_script_lines("train")
        for index, _ in line.traps
        if label_words_with_gesture_meanings(line.words)[index]
    ]
    assert mislabelled == []


def test_substitution_varies_labelled_words_and_preserves_case_punctuation_and_articles():
    line, rng = (
        ScriptLine.parse_gesture_meaning_markup("{big:Huge}! A {big:huge} dog, no {!big:big} deal."),
        np.random.default_rng(0),
    )
    lines = [substitute_synonyms(line, rng) for _ in range(60)]
    assert {"A vast", "An enormous"} <= {" ".join(variant.words[1:3]) for variant in lines}
    for variant in lines:
        assert variant.words[0].istitle()
        assert variant.words[0].endswith("!")
        assert variant.words[3:] == line.words[3:]
        assert tuple(label_words_with_gesture_meanings(variant.words)) == variant.meanings == line.meanings
