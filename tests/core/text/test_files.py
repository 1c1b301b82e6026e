import json
import random

import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.speech import Cue, Word
from cospeech.core.text.files import parse_subtitle_cues, read_cues_from_path_or_text, read_subtitle_cues_from_file
from cospeech.core.text.words import parse_spoken_text

CUES = (Cue("Hello there,\nmy friend.", 1.5, 3.0), Cue("It costs\n25", 3.25, 64.0))
SRT = "1\n00:00:01,500 --> 00:00:03,000\nHello there,\nmy friend.\n\n2\n00:00:03,250 --> 00:01:04,000\nIt costs\n25\n"
VTT = """WEBVTT

NOTE not spoken

opening
00:01.500 --> 00:03.000 line:80%
<c.loud>Hello</c>&nbsp;there,
<i>my friend.</i>

NOTE nor this,
nor this

the price
00:03.250 --> 01:04.000
It costs
25
"""
ASS = r"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:03.25,0:01:04.00,Default,,0,0,0,,It costs\N25
Comment: 0,0:00:01.00,0:00:03.00,Default,,0,0,0,,not spoken
Dialogue: 0,0:00:01.50,0:00:03.00,Default,,0,0,0,,{\i1}Hello there,\Nmy friend.{a remark}
Dialogue: 1,0:00:01.50,0:00:03.00,Default,,0,0,0,,{\i1}Hello there,\Nmy friend.{a remark}
Dialogue: 0,0:00:01.50,0:00:03.00,Default,,0,0,0,,{\p1}m 0 0 l 100 0 100 100
"""
WORDS = (Word("Hello", 0.5, 0.9), Word("there.", 1.0, 1.4))
WHISPER = json.dumps({"segments": [{"start": 0.5, "end": 1.4, "text": " Hello there.", "words": [
    {"word": " [soft", "start": 0, "end": 0.2}, {"word": " music]", "start": 0.2, "end": 0.4},
    {"word": " Hello", "start": 0.5, "end": 0.9}, {"word": " there.", "start": 1.0, "end": 1.4},
]}]})  # fmt: skip
TEXTGRID = "\n".join(map(str, [
    'File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, 2, "<exists>", 2,
    '"IntervalTier"', '"Ann - phones"', 0, 2, 1, 0, 2, '"HH"',
    '"IntervalTier"', '"Ann - words"', 0, 2, 3, 0.5, 0.9, '"Hello"', 0.9, 1, '"sp"', 1, 1.4, '"there."', "",
]))  # fmt: skip


def list_spoken_words(cues):
    return [text for cue in cues for text in [word.text for word in cue.words] or parse_spoken_text(cue.text).words]


def parse_captions(*texts):
    return parse_subtitle_cues(
        "".join(f"00:{index:02}.000 --> 00:{index + 1:02}.000\n{text}\n\n" for index, text in enumerate(texts))
    )


@pytest.mark.parametrize(
    "text",
    [
        SRT,
        VTT,
        ASS,
        SRT.replace(",5", ".5").replace(",000", ""),
        SRT.replace("1\n00", "00").replace("2\n00", "00"),
        SRT.replace("\n\n", "\n"),
        SRT.replace("\n", " \n"),
        SRT.replace("\n", "\n\n"),
        SRT.replace(" --> ", "->"),
        SRT.replace(",250", ":250"),
        SRT.replace("Hello", '{\\an8}<font color="red">Hello</font>'),
        "Episode one\n\n" + SRT,
    ],
)
def test_subtitle_format_variants_yield_the_same_cues(text):
    assert parse_subtitle_cues(text) == CUES


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        *((encoding, "Ça va? 日本語") for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le")),
        ("cp1252", "Schöne Grüße für alle, ça va? Está aquí."),
        ("cp1252", "It\u2019s a caf\xe9, isn\u2019t it?"),
        ("cp1252", "Ça va très bien, merci à vous."),
        ("cp1250", "Děkuji vám, že jste přišli na večeři."),
        ("utf-8", "Tië Dînö-Tuçmâfî ✅"),
        ("cp1251", "Привет, как у тебя дела? Это очень хорошая новость."),  # noqa: RUF001
        ("cp932", "今日はとても良い天気ですね。"),
    ],
)
def test_encoding_and_newline_are_detected(tmp_path, encoding, line, newline):
    (tmp_path / "a.srt").write_bytes(SRT.replace("my friend.", line).replace("\n", newline).encode(encoding))
    assert read_subtitle_cues_from_file(tmp_path / "a.srt")[0] == Cue(f"Hello there,\n{line}", 1.5, 3.0)


@pytest.mark.parametrize(
    "text",
    [
        WHISPER,
        WHISPER.replace('"word"', '"text"'),
        json.dumps(json.loads(WHISPER)["segments"]),
        json.dumps({"words": json.loads(WHISPER)["segments"][0]["words"]}),
        TEXTGRID,
    ],
)
def test_word_times_are_kept(text):
    assert [cue.words for cue in parse_subtitle_cues(text)] == [WORDS]


def test_whisper_cpp_and_whisperx_json_are_parsed():
    whisper_cpp = {"transcription": [{"offsets": {"from": 500, "to": 1400}, "text": " Hello there."}]}
    assert parse_subtitle_cues(json.dumps(whisper_cpp)) == (Cue("Hello there.", 0.5, 1.4),)
    words = [{"word": "Room", "start": 1, "end": 2}, {"word": "101"}]
    (cue,) = parse_subtitle_cues(
        json.dumps({"segments": [{"text": "Room 101", "words": words, "speaker": "SPEAKER_01"}]})
    )
    assert (cue.words, cue.speaker) == ((Word("Room", 1, 2), Word("101", 2, 2.4)), "SPEAKER_01")


def test_word_tier_name_sets_speaker():
    assert parse_subtitle_cues(TEXTGRID)[0].speaker == "Ann"


def test_rolling_and_highlighted_captions_are_deduplicated():
    words = ["we", "go", "down", "the", "long", "road"]
    assert list_spoken_words(parse_captions("we go", "we go\ndown the", "down the", "down the\nlong road")) == words
    assert list_spoken_words(parse_captions(*(" ".join(words[:n]) for n in range(1, 7)))) == words
    assert list_spoken_words(parse_captions("<u>we</u> go", "we <u>go</u>", "down the long road")) == words


def test_spoken_repetitions_are_kept():
    assert list_spoken_words(parse_captions("Go on.", "Go on.", "Go on.")) == ["Go", "on."] * 3
    assert list_spoken_words(parse_captions("Wait.", "Wait. Stop.", "Why not?")) == [
        "Wait.",
        "Wait.",
        "Stop.",
        "Why",
        "not?",
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.srt", SRT.replace("00:01:04,000", "soon").encode(), "line 7"),
        ("a.srt", b"Only words.", "no times"),
        ("a.json", WHISPER[:80].encode(), "line 1 column"),
        ("a.json", b'{"name": "x"}', "segments"),
        ("a.json", WHISPER.replace("0.9", "NaN").encode(), "not a number"),
        ("a.txt", b"RIFF\x24\x08\x01\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x02\x00\x22\x56\x00\x00", "not a text file"),
        ("a.txt", b"{\\rtf1 Hello}", "not a text file"),
        ("a.TextGrid", TEXTGRID.replace("words", "syllables").encode(), "no tier of words"),
    ],
)
def test_invalid_file_error_states_cause(tmp_path, name, content, expected_message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CospeechError, match=expected_message):
        read_subtitle_cues_from_file(tmp_path / name)


@pytest.mark.parametrize("text", ["Hello.", "Yes", "Go to example.com now", "It is 3.5", "Either/or.", "Long. " * 900])
def test_literal_text_is_not_treated_as_a_path(text):
    assert read_cues_from_path_or_text(text) == (Cue(text.strip()),)


@pytest.mark.parametrize("text", ["line.srt", "line.stt", "my line.txt", "takes/line", "C:\\my takes\\line"])
def test_mistyped_path_is_not_treated_as_text(text):
    with pytest.raises(CospeechError, match="No such file"):
        read_cues_from_path_or_text(text)


@pytest.mark.parametrize("original", [SRT, VTT, ASS, WHISPER, TEXTGRID], ids=range(5))
def test_corrupt_text_yields_valid_cues_or_user_error(original):
    rng = random.Random(0)
    for _ in range(300):
        offset = rng.randrange(len(original))
        text = original[:offset] + rng.choice(["", "\n", "-", '"', "9" * 400, "[", "<", ":"])
        try:
            cues = parse_subtitle_cues(text + original[offset + rng.choice([0, 1, 9, 9999]) :])
        except CospeechError:
            continue
        assert all(word.start_s <= word.end_s for cue in cues for word in cue.words)
        assert all(word and word == word.strip() for word in list_spoken_words(cues))


@pytest.mark.parametrize(
    ("name", "word_count", "expected_prefix", "speaker"),
    [
        ("ableplayer_deadline_captions_ar.vtt", 30, "أتريد الانتهاء", "المشروع"),
        ("ableplayer_itaccess_captions_en.vtt", 878, "We are committed", "Michael Young"),
        ("astisub_example-in-html-entities.srt", 19, "The man in black", ""),
        ("astisub_example-in-non-utf8.srt", 19, "How did we", "MAN"),
        ("astisub_example-in-styled.srt", 26, "The time is 7:35. Test", ""),
        ("astisub_example-in.ssa", 19, "How did we", "autre"),
        ("astisub_example-in.vtt", 19, "How did we", "MAN"),
        ("astisub_missing-sequence-in.srt", 19, "How did we", "MAN"),
        ("mfa_michaelandsickmichael.TextGrid", 123, "this is the", "sickmichael"),
        ("mfa_vietnamese.TextGrid", 16, "ở địa bàn", ""),
        ("praatio_bobby_words_with_newlines.TextGrid", 4, "BOBBY RIPPED THE LEDGER", ""),
        ("praatio_mary.TextGrid", 4, "mary rolled the barrel", ""),
        ("vttjs_with-two-subclasses.vtt", 2, "That's awesome!", "Joe"),
        ("webvttpy_youtube_dl.vtt", 8, "yeah what this will happen is I'm telling", ""),
        ("whisper_bonjour_vous_allez_bien.mp3.words.json", 12, "Bonjour! Est-ce que", ""),
        ("whisper_punctuations.mp3.words.srt", 5, "Dis-moi, est-ce que l'avion vole?", ""),
    ],
)
def test_real_files_yield_expected_words_and_speakers(shared, name, word_count, expected_prefix, speaker):
    cues = read_subtitle_cues_from_file(shared / "cases" / "subtitles" / name)
    assert len(list_spoken_words(cues)) == word_count
    assert " ".join(list_spoken_words(cues)).startswith(expected_prefix)
    assert speaker in {cue.speaker for cue in cues}


def test_real_files_yield_expected_cue_counts(shared):
    directory = shared / "cases" / "subtitles"
    for entry in json.loads((directory / "INDEX.json").read_bytes()):
        if "phones only" not in entry["shows"]:
            cues, expected = read_subtitle_cues_from_file(directory / entry["file"]), entry["timing_lines"]
            assert cues if expected is None else expected - 2 <= len(cues) <= expected, entry  # Empty cues are dropped.
            assert not any(
                markup in word for word in list_spoken_words(cues) for markup in ("-->", "NOTE", "</", "{\\", "&amp")
            )


@pytest.mark.parametrize(
    "table", ["start\tend\ttext\n0\t1500\tOh no.", "Start\tEnd\tText\t\n0.0\t1.5e3\tOh no.\t", "0\t1.5\tOh no."]
)
def test_table_time_unit_is_detected(table):
    (cue,) = parse_subtitle_cues(table)
    assert (cue.text, cue.start_s, cue.end_s) == ("Oh no.", 0, 1.5)
