import pytest
from cospeech.core.speech import Cue
from cospeech.core.text.markup import split_cues_by_speaker
from cospeech.core.text.words import join_words, parse_spoken_text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[music] Well (laughs) no. ♪ la la ♪ (door slams shut)", "Well|no."),
        ("♪ la la\nOne.\nTwo.\n♪ la\nla ♪ Three.", "One.|Two.|Three."),
        ("He (my own brother) left.", "He|my|own|brother|left."),
        (
            "Ask (the kids) and (my boss) to (really) go (sobbing)",
            "Ask|the|kids|and|my|boss|to|really|go",
        ),
        ('- « Oui ! » "Don\'t," she said...now', "Oui!|Don't,|she|said...|now"),
        ("Wait—it is $3.50, or 5%", "Wait—|it|is|$3.50,|or|5%"),
        ("नमस्ते दुनिया।", "नमस्ते|दुनिया।"),
        ("キャンプの外れの電柱に、Webサイト。", "キャンプの|外れの|電柱に、|Web|サイト。"),
    ],
)
def test_only_spoken_text_becomes_words(text, words):
    assert parse_spoken_text(text).words == words.split("|")


@pytest.mark.parametrize("text", ["我们今天很高兴见到你。", "สวัสดีครับผมชื่อสมชาย"])
def test_unspaced_text_is_segmented_losslessly(text):
    assert len(parse_spoken_text(text).words) > 3
    assert join_words(parse_spoken_text(text).words) == text


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ("I [shrug] wonder why.", "shrug", "wonder"),
        ("I wonder [Shrugs]. Why?", "shrug", "wonder."),
        ("So big[big] it fell.", "big", "big"),
        ("I wonder. [shrug]\nWhy?", "shrug", "wonder."),
        ("I wonder.\n[shrug]\nWhy?", "shrug", "Why?"),
        ("Go. [rest] Ask Mr. Li now. Go.", "rest", "Ask Mr. Li now."),
        ("Go. Stay here. [rest]", "rest", "Stay here."),
    ],
)
def test_tag_attaches_to_expected_words(text, name, words):
    parsed_words, (tag_span,), _ = parse_spoken_text(text)
    assert (tag_span.name, " ".join(parsed_words[tag_span.first : tag_span.last + 1])) == (name, words)


@pytest.mark.parametrize(
    ("tag", "name", "target"),
    [
        ("[Point  Desk\nLamp.001 ]", "point", "Desk Lamp.001"),
        ("[look Ann/mixamorig:Head]", "look", "Ann/mixamorig:Head"),
        ("[look]", "look", ""),
        ("[nods]", "nod", ""),
        ("[shake]", "shake", ""),
    ],
)
def test_aiming_tag_keeps_its_target_as_written(tag, name, target):
    assert parse_spoken_text(f"See {tag} that. [looks away]") == (["See", "that."], [(name, 1, 1, target)], [])


def test_misspelled_tag_adds_a_note():
    assert parse_spoken_text("[shurg] Well. [music]") == (
        ["Well."],
        [],
        ["[shurg] is not a gesture and was left out. Did you mean [shrug]?"],
    )


@pytest.mark.parametrize(
    "text",
    [
        "ANN: Hello.\nAgain.\nBOB (quietly): Bye.",
        "- Ann: Hello.\nAgain.\n- Bob: Bye.",
        "<v Ann>Hello.\nAgain.</v> <v.soft Bob>Bye.",
        "**Ann:** Hello.\nAgain.\n[Bob]: Bye.",
        "ANN\nHello.\nAgain.\n\nBOB (V.O.)\nBye.",
    ],
)
def test_speaker_labels_are_parsed(text):
    cues = split_cues_by_speaker([Cue(text)])
    assert [(cue.speaker.title(), cue.text) for cue in cues] == [("Ann", "Hello.\nAgain."), ("Bob", "Bye.")]
    assert split_cues_by_speaker(cues) == cues


@pytest.mark.parametrize(
    "text", ["Remember: Never run.", "First: eggs.\nSecond: milk.", "At 7:35 we go.", "I said: Go."]
)
def test_colon_in_speech_is_not_a_speaker_label(text):
    assert split_cues_by_speaker([Cue(text)]) == (Cue(text),)


def test_cue_is_split_between_speakers_and_label_carries_over():
    cues = split_cues_by_speaker([Cue("ANN: One.\nBOB: Two.", 0, 2), Cue("More.", 2, 3)])
    assert cues == (Cue("One.", 0, 1, "ANN"), Cue("Two.", 1, 2, "BOB"), Cue("More.", 2, 3, "BOB"))
