"""Plain text: scripts, screenplays, and the transcripts that editors and video sites export with timestamps."""

import re
from collections import Counter

from ..speech import Cue
from .markup import split_cues_by_speaker
from .subtitles import normalize_subtitle_cues
from .timestamps import CLOCK_TIME, fill_missing_cue_end_times, parse_timestamps_to_seconds

_TIME_RANGE_LINE = re.compile(
    rf"^[ \t]*[\[(]?({CLOCK_TIME})(?: ?[-\u2013\u2014] ?|[ \t]+(?=\d+[:;]\d\d[:;]))({CLOCK_TIME})[\])]?(?!\S)",
    re.MULTILINE,
)
_LONG_TIME = r"\d{1,2}(?:[:;]\d\d){2,3}(?:[.,]\d+)?|\d\d:\d\d[.,]\d+"
_TIMESTAMP = re.compile(rf"[\[(]{CLOCK_TIME}[\])]|^[ \t]*(?:{CLOCK_TIME}[ \t]*$|(?:{_LONG_TIME}):?)", re.MULTILINE)
"""In brackets, alone on a line, or too precise to be a spoken time of day."""
_LEADING_TIME = re.compile(rf"^[ \t]*{CLOCK_TIME}(?: [-\u2013\u2014])?(?= )", re.MULTILINE)
_NAME = r"[^\W\d][\w.'-]*(?: [\w.'-]+){0,2}"
_NAME_WITH_TIME = re.compile(
    rf"^({_NAME})(?:(?: {{2,}}|\t){CLOCK_TIME}[ \t]*$| ?[\[(]{CLOCK_TIME}[\])](?::|[ \t]*$))", re.MULTILINE
)
_NUMBERED_SPEAKER = re.compile(r"^[ \t]*((?:Speaker[ _]\d+)|Unknown(?: Speaker)?)[ \t]*$", re.MULTILINE)
_HEADING = re.compile(
    r"^[ \t]*(?:#{1,6} .*|(?:\d+[.)]? +)?(?:INT|EXT|INT\.?/EXT|I/E)\. .*|[A-Z ]+ TO:|FADE (?:IN|OUT|TO BLACK)[:.]?"
    r"|(?:SCENE|ACT) [\dIVX]+\b[^a-z\n]*|(?:Scene|Act) [\dIVX]+)[ \t]*$",
    re.MULTILINE,
)
"""Markdown headings, and a screenplay's scene headings and transitions."""


def parse_dialogue_script_to_cues(text: str) -> tuple[Cue, ...]:
    """Return cues without headings or timestamps. They are timed only if the text gives both start and end times."""
    text = _HEADING.sub("", text)
    parts = _TIME_RANGE_LINE.split(text)
    if len(parts) > 4 or (len(parts) == 4 and not parts[0].strip()):
        times_s = parse_timestamps_to_seconds(parts[1::3] + parts[2::3])
        rows = zip(parts[1::3], parts[2::3], _convert_speaker_lines_to_voice_tags(parts[3::3]), strict=True)
        return normalize_subtitle_cues(
            fill_missing_cue_end_times([Cue(body, times_s[start], times_s[end]) for start, end, body in rows])
        )
    if not re.fullmatch(CLOCK_TIME, text.strip()):  # A line may be only a time of day.
        text = _TIMESTAMP.sub("", _NAME_WITH_TIME.sub(r"<v \1>", text))
    if len(_LEADING_TIME.findall(text)) >= max(2, sum(bool(line.strip()) for line in text.split("\n")) / 3):
        text = _LEADING_TIME.sub("", text)
    return split_cues_by_speaker([Cue(_NUMBERED_SPEAKER.sub(r"<v \1>", text))])


def _convert_speaker_lines_to_voice_tags(bodies: list[str]) -> list[str]:
    """Convert to voice tags the names that Premiere Pro writes on the first line of every paragraph."""
    paragraphs = [body.strip().partition("\n") for body in bodies]
    names = Counter(
        first for first, _, rest in paragraphs if rest and first[:1].isupper() and re.fullmatch(_NAME, first)
    )
    has_names = names.total() == len(bodies) and not any(name.endswith(".") for name in names)
    if has_names and (len(names) < len(bodies) or all(name.istitle() or name.isupper() for name in names)):
        return [f"<v {name}>{rest}" for name, _, rest in paragraphs]
    return [_NUMBERED_SPEAKER.sub(r"<v \1>", body) for body in bodies]
