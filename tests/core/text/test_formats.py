"""The formats of broadcasters, spreadsheets and editors: their times are read, and only their speech is spoken."""

import json
import random

import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.speech import Cue, Word
from cospeech.core.text.files import parse_subtitle_cues, read_cues_from_path_or_text
from cospeech.core.text.timestamps import remove_broadcast_timecode_offset
from cospeech.core.text.words import parse_spoken_text

CUES = (Cue("Well, hello there.", 1.2, 3.0), Cue("It is me.", 4.0, 62.4))
NAMESPACE = "http://www.w3.org/ns/ttml"


def build_ttml(body, namespace=NAMESPACE, parameters='ttp:frameRate="25" ttp:tickRate="1000"', head=""):
    prefixes = " ".join(f'xmlns:tt{name[0]}="{namespace}#{name}"' for name in ("parameter", "styling", "metadata"))
    return (
        f'<?xml version="1.0" encoding="utf-16"?>\n<tt\n xmlns="{namespace}" {prefixes} {parameters}>'
        f"<head><metadata><ttm:title>A title</ttm:title></metadata>{head}</head><body>{body}</body></tt>"
    )


def build_paragraphs(first_times, second_times, container="<div>"):
    return f"{container}<p {first_times}>Well,\n  <span>hello</span> there.</p>\n<p {second_times}>It is me.</p></div>"


def list_spoken_words(text, name="a.txt"):
    return [word for cue in parse_subtitle_cues(text, name) for word in parse_spoken_text(cue.text).words]


CLOCK_PARAGRAPHS = build_paragraphs('begin="00:00:01.200" end="00:00:03"', 'begin="00:00:04" end="00:01:02.4"')
TTML = build_ttml(CLOCK_PARAGRAPHS)
CSV = 'start,end,text\n1.2,3,"Well, hello there."\n4,62.4,It is me.\n'
PREMIERE_TEXT = (
    "00:00:01:05 - 00:00:03:00\nSpeaker 1\nWell, hello there.\n\n00;00;04;00 - 00;01;02;10\nAnn Lee\nIt is me.\n"
)


@pytest.mark.parametrize(
    "text",
    [
        TTML,
        build_ttml(CLOCK_PARAGRAPHS, "http://www.w3.org/2006/10/ttaf1"),
        f"<tt><body>{CLOCK_PARAGRAPHS}</body></tt>",
        build_ttml(build_paragraphs('begin="00:00:01:05" end="75f"', 'begin="4000t" dur="58400ms"')),
        build_ttml(build_paragraphs('begin="0:00:01,2" end="3"', 'begin="00:04.0" end="1.04m"')),
        build_ttml(build_paragraphs('begin="0.2s" end="2s"', 'begin="3s" end="61.4s"', '<div begin="1s">')),
        build_ttml(build_paragraphs('begin="1.2s" end="3s"', 'begin="1s" dur="58.4s"', '<div timeContainer="seq">')),
        build_ttml(
            build_paragraphs('begin="24f" end="60f"', 'begin="80f" end="1248f"'),
            parameters='ttp:frameRate="40" ttp:frameRateMultiplier="1 2"',
        ),
        "[Events]\nFormat: End, Start, Text\nDialogue: 0:00:03.00,0:00:01.20,Well, {\\i1}hello there.\n"
        "Dialogue: 0:01:02.40,0:00:04.00,It is me.",
        CSV,
        "Transcript of take 3\n\n" + CSV,
        CSV.replace('"', ""),
        CSV.partition("\n")[2],
        'Line,Text,Start (ms),Duration (ms)\n1,"Well, hello there.",1200,1800\n2,It is me.,4000,58400\n',
        "start;end;text\n1,2;3;Well, hello there.\n;;\n4;62,4;It is me.\n",
        '"Start Time","End Time","Text"\n"00:00:01:05","00:00:03:00","Well, hello there."\n'
        '"00;00;04;00","00;01;02;10","It is me."\n',
        "1,200000\t3,000000\tWell, hello there.\n\\\t100,0\t900,0\n4,000000\t62,400000\tIt is me.\n",
        "0:01.2 - 0:03 Well, hello there.\n0:04 - 1:02.4 It is me.",
    ],
    ids=lambda _: "",
)
def test_formats_yield_the_same_cues(text):
    assert parse_subtitle_cues(text) == CUES


def test_ttml_line_breaks_ruby_agents_and_span_times():
    head = '<styling><style xml:id="r" tts:ruby="text"/></styling>'
    head += '<ttm:agent xml:id="a"><ttm:name>Ann</ttm:name></ttm:agent>'
    body = (
        '<div><p ttm:agent="a"><span begin="1s" end="2s">one<br/>two<metadata>x</metadata></span> '
        '<span begin="2s" end="3s">six<span tts:ruby="text">y</span><span style="r">z</span>.</span></p></div>'
    )
    assert parse_subtitle_cues(build_ttml(body, head=head)) == (Cue("one\ntwo six.", 1, 3, "Ann"),)
    assert parse_subtitle_cues(build_ttml("<div><p>No times.</p></div>")) == (Cue("No times."),)


def test_scc_captions_are_decoded():
    (cue,) = parse_subtitle_cues(
        "Scenarist_SCC V1.0\n\n00:00:01:00\t9420 9470 c8e5 ecec ef80 942f\n\n00:00:03:00\t942c\n"
    )
    assert (cue.text, round(cue.start_s), round(cue.end_s)) == ("Hello", 1, 3)


def test_speakers_are_read_from_tables_and_premiere_text():
    table = 'Speaker Name,Start Time,End Time,Text\nSpeaker 1,1.2,3,"Well, hello there."\nAnn Lee,4,62.4,It is me.'
    expected = (Cue("Well, hello there.", 1.2, 3, "Speaker 1"), Cue("It is me.", 4, 62.4, "Ann Lee"))
    assert parse_subtitle_cues(table) == parse_subtitle_cues(PREMIERE_TEXT) == expected
    assert parse_subtitle_cues("Character,Line\nAnn,Hello there.", "a.csv") == (Cue("Hello there.", speaker="Ann"),)


def test_point_label_lasts_until_the_next_label():
    assert parse_subtitle_cues("1.0\t1.0\tGo on.\n3.0\t3.0\tNot now.") == (Cue("Go on.", 1, 3), Cue("Not now.", 3, 3.8))


@pytest.mark.parametrize(
    "text",
    [
        "WEBVTT\n\n00:01.000 --> 00:02.000\n<ruby>Go<rt.small><i>x</i></rt></ruby> <ruby>on<rp>(</rp><rt>y</ruby> now",
        "0:00\nGo on\n0:04\nnow",
        "0:00 Go on\n0:04 now",
        "00:00:01 Go on (00:04) now",
        "[00:01.20]Go on\n[00:04.00]now",
        "Ann Lee  0:03\nGo on\n\nSpeaker 2 (00:07): now",
        "# Scene one\n\nGo on <!-- slowly --> now",
        "FADE IN:\n\nINT. KITCHEN - DAY\n\nANN\nGo on now\n\nCUT TO:",
        '<?xml version="1.0"?><speak>Go on <break time="1s"/> now</speak>',
    ],
)
def test_timestamps_headings_and_markup_are_not_spoken(text):
    assert list_spoken_words(text) == ["Go", "on", "now"]


@pytest.mark.parametrize(
    "text", ["10:30 is too late.", "1, 2, 3, go!", "We meet at 10:30", "Start, stop, and start again.", "10:30"]
)
def test_spoken_times_and_lists_are_kept(text):
    assert parse_subtitle_cues(text) == (Cue(text),)


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("a.ttml", TTML.replace("00:00:04", "soon"), 'begin="soon"'),
        ("a.ttml", TTML[:-20], "not valid TTML"),
        ("a.xml", '<?xml version="1.0"?><xmeml><name>Edit</name></xmeml>', "not TTML"),
        ("a.ass", "[Events]\nFormat: Start, End, Text\nDialogue: 0,0:00:01.00,0:00:02.00,Hi", "line 3"),
        ("a.csv", "Speaker,Start,End\nAnn,1,2", "text column"),
        ("a.tsv", "n/a\t2\tGo on.\n3\t4\tNot now.", "line 1 has 'n/a'"),
        ("a.csv", "id,score\n1,high", "text column"),
        ("a.csv", CSV.replace("62.4", "later"), "line 3 has 'later'"),
    ],
)
def test_unusable_file_error_states_cause(name, text, expected_message):
    with pytest.raises(CospeechError, match=expected_message):
        parse_subtitle_cues(text, name)


@pytest.mark.parametrize("original", [TTML, CSV, PREMIERE_TEXT], ids=range(3))
def test_corrupt_text_yields_ordered_times_or_user_error(original):
    rng = random.Random(0)
    for _ in range(200):
        offset = rng.randrange(len(original))
        text = original[:offset] + rng.choice(["", "\n", "0", '"', "9" * 400, ",", "<", ":"]) + original[offset + 1 :]
        try:
            cues = parse_subtitle_cues(text)
        except CospeechError:
            continue
        assert all(cue.start_s is None or cue.start_s <= cue.end_s for cue in cues)


def test_untimed_whisperx_words_fill_the_gaps_between_their_neighbours():
    words = [
        {"word": "20"},
        {"word": "of", "start": 6, "end": 7},
        {"word": "30"},
        {"word": "men", "start": 8, "end": 9},
    ]
    segments = [
        {"start": 5, "end": 9, "text": "20 of 30 men", "words": words},
        {"start": 10, "end": 11, "text": "1 2", "words": [{"word": "1"}, {"word": "2"}]},
    ]
    first, second = parse_subtitle_cues(json.dumps({"segments": segments}))
    assert first.words == (Word("20", 5, 6), Word("of", 6, 7), Word("30", 7, 8), Word("men", 8, 9))
    assert second == Cue("1 2", 10, 11)  # left to the aligner


@pytest.mark.parametrize(
    ("starts_s", "duration_s", "expected_starts_s"),
    [
        ([3601, 3605], 10, [1, 5]),
        ([35_990, 36_002], 10, [-10, 2]),
        ([3601, 8000], 5400, [1, 4400]),
        ([3601, 3605], 5400, [3601, 3605]),
        ([1, 3601, 3602], 10, [1, 3601, 3602]),
        ([4000], 10, [4000]),
    ],
)
def test_broadcast_hours_are_removed_only_if_more_cues_then_fit(starts_s, duration_s, expected_starts_s):
    cues, notes = remove_broadcast_timecode_offset(
        [Cue("Hi", start_s, start_s + 1) for start_s in starts_s], 0, duration_s
    )
    assert [cue.start_s for cue in cues] == expected_starts_s
    assert bool(notes) == (starts_s != expected_starts_s)


def test_empty_file_differs_from_no_text(tmp_path):
    (tmp_path / "a.srt").touch()
    assert (read_cues_from_path_or_text(tmp_path / "a.srt"), read_cues_from_path_or_text(None)) == ((Cue(""),), ())
