import pytest
from cospeech.core.text.negation import find_negated_words
from cospeech.core.text.numerals import spell_numeral


def is_big_negated(sentence):
    words = sentence.split()
    index = next(index for index, word in enumerate(words) if "big" in word.lower())
    return find_negated_words(words)[index]


@pytest.mark.parametrize(
    "sentence",
    [
        "It is not big at all.",
        "IT ISN\N{RIGHT SINGLE QUOTATION MARK}T BIG",
        "it isnt big",
        "It cannot be big.",
        "No house on this street was ever big.",
        "It is neither long, nor big.",
        "It is not long, big or heavy.",
        "It is hardly big.",
        "By no means is it big.",
        "It is far from big.",
        "It is anything but big.",
        "They left without a big farewell.",
        "I don't think it is going to be very big.",
        "I doubt it's big.",
        "It's not as though it is big.",
        "It is not, in my opinion, big.",
        "It is not... big.",
        "It isn't nice and big.",
        "Big it is not.",
        "A not-so-big house.",
    ],
)
def test_word_is_in_the_scope_of_every_form_of_negation(sentence):
    assert is_big_negated(sentence)


@pytest.mark.parametrize(
    "sentence",
    [
        "It is big, not small.",
        "It is not only big but heavy.",
        "It isn't just big.",
        "It is not small but big.",
        "It is not small, it is big.",
        "it is not small it is big",
        "Of course not, John, it is big.",
        "No, the house is big.",
        "He did not come. Big mistake.",
        "Nobody moved and the big door opened.",
        "I can't lift it because of its big handle.",
        "No doubt it is big.",
        "Isn't it big?",
        "It is big, isn't it?",
        "I didn't know the house was big.",
    ],
)
def test_word_outside_a_negation_is_not_in_scope(sentence):
    assert not is_big_negated(sentence)


@pytest.mark.parametrize("words", [[], [""], ["not"], ["isn't"], ["not,", "…"], ["not", "and"], ["not,"] * 40])
def test_degenerate_text_gets_one_flag_for_each_word(words):
    assert len(find_negated_words(words)) == len(words)


@pytest.mark.parametrize(
    ("word", "expected"), [("2", "two"), ("2nd", "second"), ("#3", "three"), ("3.", "three."), ("1ST,", "first,")]
)
def test_small_numeral_is_spelled_with_its_punctuation(word, expected):
    assert spell_numeral(word) == expected


@pytest.mark.parametrize("word", ["2,000", "1984", "2.5", ".2", "2:30", "$2", "3%", "22nd", "3D", "-2", ""])
def test_other_number_is_unchanged(word):
    assert spell_numeral(word) == word
