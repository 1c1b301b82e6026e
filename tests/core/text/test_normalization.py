import pytest
from cospeech.core.text.normalization import (
    extract_first_word_token,
    normalize_word,
    remove_punctuation,
    split_trailing_punctuation,
)


@pytest.mark.parametrize(
    ("word", "normalized", "first_token", "letters"),
    [
        ('"Hello,"', "hello", "hello", "hello"),
        ("Don\u2019t!", "don't", "don't", "dont"),
        ("U.S.A.,", "u.s.a", "u", "usa"),
        ("well-known", "well-known", "well-known", "wellknown"),
        ("Straße", "straße", "strasse", "strasse"),
        ("...", "", "", ""),
    ],
)
def test_normal_forms_of_trained_models_are_stable(word, normalized, first_token, letters):
    assert normalize_word(word) == normalized
    assert extract_first_word_token(word) == first_token
    assert remove_punctuation(word) == letters


@pytest.mark.parametrize(("word", "expected"), [('"Why?"', ("Why", '?"')), ("3.50", ("3.50", "")), ("?!", ("", "?!"))])
def test_trailing_punctuation_is_split_off(word, expected):
    assert split_trailing_punctuation(word) == expected
