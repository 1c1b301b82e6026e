import pytest
from cospeech.core.alignment.pronunciation import look_up_pronunciation


@pytest.mark.parametrize(
    ("word", "expected_sounds", "is_in_dictionary"),
    [
        ("\N{LEFT DOUBLE QUOTATION MARK}Five!", "FF aa I FF", True),
        ("5,", "FF aa I FF", True),
        ("don\N{RIGHT SINGLE QUOTATION MARK}t", "DD O U nn DD", True),
        ("café", "kk uh FF E I", True),
        ("half-moon", "aa FF PP U nn", True),
        ("Zorphlatte", "SS O RR FF nn aa DD", False),
        ("42", "FF O RR DD I U", False),
        ("日本語", "nn", False),
        ("&", "nn", False),
    ],
)
def test_every_word_has_sounds_that_accept_its_pronunciation(word, expected_sounds, is_in_dictionary):
    pronunciation = look_up_pronunciation(word)
    assert all(name in sounds for name, sounds in zip(expected_sounds.split(), pronunciation.sounds, strict=True))
    assert pronunciation.is_in_dictionary == is_in_dictionary


def test_variants_of_equal_length_are_merged():
    assert look_up_pronunciation("to").sounds == ({"DD"}, {"U", "I", "uh"})
