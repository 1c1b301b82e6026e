"""Read subtitle, transcript and script files as cues. The format is detected from the content."""

import math
import os
import re
from pathlib import Path

from ..errors import CospeechError
from ..speech import Cue
from .scripts import parse_dialogue_script_to_cues
from .subtitles import TIMING_LINE, normalize_subtitle_cues, parse_legacy_subtitles, parse_srt_or_vtt, parse_substation
from .tables import detect_transcript_table_layout, parse_transcript_table_to_cues
from .timed_text import parse_scc, parse_ttml
from .transcripts import parse_json_transcript, parse_textgrid

MAX_TEXT_FILE_MB = 64
_TIMED_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa", ".json", ".textgrid", ".sbv", ".ttml", ".dfxp", ".itt", ".scc")
_TABLE_SUFFIXES = (".csv", ".tsv")
_ENCODINGS = [
    *("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp932", "gb18030", "big5", "cp949", "cp874"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"),
]
"""The encodings that text editors write. With all encodings as candidates, short texts are often misdetected."""
_PATH_LIKE = re.compile(
    r"\S*\.[A-Za-z]\w{1,7}|(?:[~.]{0,2}[/\\]|[A-Za-z]:[/\\]).*|\S+[/\\]\S*[^\s.!?]"
    r"|.*\.(?:txt|srt|vtt|ass|ssa|json|textgrid|sbv|ttml|dfxp|itt|scc|xml|csv|tsv|sub|md|rtf|docx?|pdf|str|text)",
    re.IGNORECASE,
)


def read_subtitle_cues_from_file(path: str | Path) -> tuple[Cue, ...]:
    """Read a file of any supported format. Raise `CospeechError` if it is unreadable or malformed."""
    return parse_subtitle_cues(read_text_file(path), str(path))


def read_text_file(path: str | Path) -> str:
    """Decode a file in its detected encoding. Raise `CospeechError` if it is unreadable, too large or binary."""
    from charset_normalizer import from_bytes

    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_TEXT_FILE_MB * 2**20 + 1)
    except OSError as error:
        raise CospeechError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_TEXT_FILE_MB * 2**20:
        raise CospeechError(f"{path} is over {MAX_TEXT_FILE_MB} MB, the limit for a text file. Is it the right file?")
    candidates = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    # Valid UTF-8 has priority, since other encodings do not produce it by chance. Remaining ties go to cp1252.
    best_match = min(
        sorted(candidates, key=lambda match: match.encoding != "cp1252"),
        key=lambda match: ("utf_8" not in match.could_be_from_charset or b"\0" in content[:64], match),
        default=None,
    )
    if best_match is None or re.search(r"[\x00-\x08]|\A(?:%PDF|\{\\rtf)", text := str(best_match).rstrip("\0")):
        raise CospeechError(f"{path} is not a text file. Save it as plain text, in UTF-8.")
    return text.removeprefix("\ufeff")


def parse_subtitle_cues(text: str, name: str = "The text") -> tuple[Cue, ...]:
    """Return cues in time order, without formatting or speaker labels. Bracketed sounds and tags are kept.

    `name` identifies the source in a `CospeechError`, and its suffix is a format hint.
    """
    text = re.sub(r"\r*\n|\r", "\n", text).replace("\ufeff", "").rstrip("\x1a")
    try:
        return _detect_format_and_parse_transcript(text, name)
    except ValueError as error:
        raise CospeechError(f"{name} cannot be read: {error}.") from error
    except (TypeError, AttributeError, LookupError, OverflowError, RecursionError) as error:
        raise CospeechError(f"{name} is damaged, or is not a subtitle or transcript file ({error!r}).") from error


def _detect_format_and_parse_transcript(text: str, name: str) -> tuple[Cue, ...]:
    head = text.lstrip()[:2000]
    if "ooTextFile" in head:
        return parse_textgrid(text)
    if re.match(r'(?:\[\s*)?\{\s*["}]|\[\s*\]\s*$', head):
        return parse_json_transcript(text)
    if head.startswith("<") and re.search(r"<(?:\w+:)?tt[\s>]", text[:20_000]):
        return normalize_subtitle_cues(parse_ttml(text))
    if head.startswith("Scenarist_SCC"):
        return normalize_subtitle_cues(parse_scc(text))
    if re.search(r"^\s*\[(?:Script Info|Events|V4\+? Styles)\]", head, re.MULTILINE | re.IGNORECASE):
        return normalize_subtitle_cues(parse_substation(text))
    if re.search(r"<SAMI>|\A\{\d+\}\{\d+\}", head):
        return normalize_subtitle_cues(parse_legacy_subtitles(text))
    if re.match(r"<(?:\?xml|!DOCTYPE|html)", head, re.IGNORECASE) and "<speak" not in head:
        raise ValueError("it is XML or HTML, but not TTML. Export it as SRT or as plain text")
    is_table_file = name.lower().endswith(_TABLE_SUFFIXES)
    layout = None if head.startswith("WEBVTT") or "-->" in head else detect_transcript_table_layout(text, is_table_file)
    if layout:
        return parse_transcript_table_to_cues(text, layout)
    if head and is_table_file:
        raise ValueError("it is a table without a text column. Give it a header row with start, end and text")
    if head.startswith("WEBVTT") or TIMING_LINE.search(text):
        return normalize_subtitle_cues(parse_srt_or_vtt(text))
    if head and name.lower().endswith(_TIMED_SUFFIXES):
        raise ValueError(f"it has no times in the {Path(name).suffix} format. If it is plain text, rename it to .txt")
    return parse_dialogue_script_to_cues(text)


def read_cues_from_path_or_text(text: str | Path | None) -> tuple[Cue, ...]:
    """Read the file that `text` names, or parse `text` itself if it does not look like a path.

    A text without cues gives one empty cue, which distinguishes it from no text.
    """
    if not text:
        return ()
    return (
        read_subtitle_cues_from_file(Path(text).expanduser()) if is_file_path(text) else parse_subtitle_cues(str(text))
    ) or (Cue(""),)


def is_file_path(text: str | Path) -> bool:
    """Return whether `text` is an existing file or looks like a path, so that a mistyped path is not read as words."""
    # pathlib raises OSError for a sentence that exceeds the maximum file name length; os.path does not.
    if isinstance(text, Path) or os.path.isfile(text):  # noqa: PTH113
        return True
    return bool(_PATH_LIKE.fullmatch(re.sub(r"\.{2,}(?=\w)", " ", text.strip())))  # Dots before a word are an ellipsis.
