import csv
from pathlib import Path

import pytest
from cospeech.batch.lines import BatchLine, LineOutcome
from cospeech.batch.reports import write_batch_report
from cospeech.batch.sheets import read_batch_job_spreadsheet
from cospeech.core.errors import CospeechError
from hypothesis import given, settings
from hypothesis import strategies as st

CANONICAL_SHEET = (
    "audio,text,seed,energy,fingers\n"
    'voice/café.wav,"Well, ça va, merci. Un café?",7,0.5,false\n'
    "voice/two.wav,voice/two.srt,,,\n"
)


def parse_sheet(tmp_path, content):
    (tmp_path / "jobs.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_batch_job_spreadsheet(tmp_path / "jobs.csv", BatchLine(settings={"style": "Calm"}))[0]


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_SHEET,
        CANONICAL_SHEET.replace("\n", "\r\n").encode("utf-8-sig"),
        CANONICAL_SHEET.replace("\n", "\r"),
        CANONICAL_SHEET.encode("cp1252"),
        "sep=;\nAudio;Text;Seed;Energy;Fingers\nvoice\\café.wav;Well, ça va, merci. Un café?;7,0;0,5;FALSE\n"
        "voice\\two.wav;voice\\two.srt;;;\n;;;;\n",
        (
            "Act one\t\t\n\n AUDIO FILE \ttext\tseed\tenergy\tfingers\tNotes\n"
            "voice/café.wav \tWell, ça va, merci. Un café?\t7.0\t50%\tNo\tangry\n\nvoice/two.wav\tvoice/two.srt"
        ).encode("utf-16"),
    ],
)
def test_parsing_is_independent_of_encoding_delimiter_and_layout(content, tmp_path):
    first, second = parse_sheet(tmp_path, content)
    assert (first.name, first.audio, first.seed) == ("café", tmp_path / "voice/café.wav", 7)
    assert first.text == "Well, ça va, merci. Un café?"
    assert first.settings == {"style": "Calm", "energy": 0.5, "fingers": False}
    assert (second.text, second.seed, second.settings) == (tmp_path / "voice/two.srt", None, {"style": "Calm"})


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ('a.wav,,"1,234"', "two ways"),
        ("a.wav,,1.23E+08", "two ways"),
        ("a.wav,,-1", "whole number from 0"),
        ("a.wav,#N/A,1", "formula"),
        ("a.wav,Well, hello,3", "more cells"),
        (",Hello,3", "neither audio"),
    ],
)
def test_invalid_row_fails_alone_with_its_row_number(row, expected_message, tmp_path):
    invalid_line, valid_line = parse_sheet(tmp_path, f"audio,text,seed\n{row}\nb.wav,,2\n")
    assert "Row 2" in invalid_line.error
    assert expected_message in invalid_line.error
    assert (valid_line.error, valid_line.seed) == ("", 2)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("a.wav,hello\n", "headings"),
        ("audio,sytle\na.wav,Calm\n", "Call it 'style'"),
        ("audio,seed,Seed\na.wav,1,2\n", "two columns"),
        ('audio,text\na.wav,"Hello\nb.wav,Bye\n', "quot"),
    ],
)
def test_ambiguous_sheet_is_rejected(content, expected_message, tmp_path):
    with pytest.raises(CospeechError, match=expected_message):
        parse_sheet(tmp_path, content)


def test_blend_column_is_a_file_and_a_row_without_audio_is_a_shot(tmp_path):
    [line] = parse_sheet(tmp_path, "blend,armature,blend amount,output\nsh10.blend,Ann,0.25,out/sh10.blend\n")
    assert (line.name, line.blend, line.audio) == ("sh10_Ann", tmp_path / "sh10.blend", None)
    assert (line.settings["blend"], line.output) == (0.25, Path("out/sh10.blend"))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text('ab1.,;"\t\n\r =/\\é~#', max_size=40))
def test_arbitrary_rows_give_lines_or_an_error_that_names_the_sheet(tmp_path_factory, rows):
    try:
        lines = parse_sheet(tmp_path_factory.mktemp("sheet"), "audio,text,seed,model,output\n" + rows)
    except CospeechError as error:
        assert "jobs.csv" in str(error)
    else:
        assert all(line.error or line.audio for line in lines)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1+1", "a\n=1"])
def test_report_cells_are_never_formulas(name, delimiter, tmp_path):
    write_batch_report(tmp_path / "report.csv", [LineOutcome(name, "failed", "out.fbx", message=name)])
    with (tmp_path / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
    assert any(name[-1] in cell for cell in cells)
    assert not any(cell.strip().startswith(tuple("=+-@")) for cell in cells)


def test_text_with_an_ellipsis_is_not_a_path(tmp_path):
    [words, file] = parse_sheet(tmp_path, "audio,text\na.wav,Wait...what\nb.wav,../b.srt\n")
    assert (words.text, file.text) == ("Wait...what", tmp_path / "../b.srt")
