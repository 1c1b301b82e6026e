import pytest
from cospeech.core.text.language import detect_language


@pytest.mark.parametrize(
    "text",
    ["", "No!", "No, no, no.", "Die, man, die!", "Well, c'est la vie, as they say.", "Ask Juan de la Cruz about it."],
)
def test_english_with_foreign_looking_words_is_english(text):
    assert detect_language(text.split()) == "en"


@pytest.mark.parametrize(
    "text",
    [
        "Eu moro no Brasil e trabalho no centro.",
        "No me gusta la casa.",
        "Ich will das nicht, also was nun?",
        "Dat is een groot probleem, we gaan nu.",
        "電柱に 電球が",
    ],
)
def test_other_languages_with_english_homographs_are_not_english(text):
    assert detect_language(text.split()) != "en"
