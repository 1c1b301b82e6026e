"""Subtitle markup: formatting and speaker labels. Imports only the standard library."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ..speech import Cue

_FORMATTING = re.compile(
    r"(?i:<r[tp](?:[.\s][^<>]*)?>(?:(?!</?r(?:[tpb]|uby)\b).)*)"  # Ruby text repeats its word. Its end tag is optional.
    r"|</?[A-Za-z][^<>\n]*>|<[\d:.]+>|<!--(?s:.{0,2000}?)-->|<[?!][A-Za-z][^<>]*>"  # HTML and WebVTT
    r"|\{(?:\\|[A-Za-z]:)[^{}]*\}"  # ASS and MicroDVD
    r"|\*\*|[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
)
_VOICE_TAG = re.compile(r"<v(?:\.[^\s<>]+)?\s+([^<>]+)>")
_SPEAKER_LABEL = re.compile(
    r"(?:[-\u2013\u2014]|>>+)? ?(?P<open>[(\[])?(?P<name>[^\W\d][\w.'\u2019\u0300-\u036f\u064b-\u065f -]{0,30}?)"
    r"(?(open)[)\]]) ?(?:\([^()]*\) ?)?(?::(?: |$)|\uff1a)(?P<utterance>.*)"
)
_SCREENPLAY_NAME = re.compile(r"(?P<name>[^\W\d][\w.' -]{0,30}\w)(?: \([^()]*\))?")
_NON_NAME_PREFIX = re.compile(
    r"(first|second|third|fourth|fifth|last|final)(ly)?|one|two|three|next|(step|rule|tip|part|chapter|number) .*"
    r"|look|listen|remember|imagine|note|warning|attention|question|answer|example|yes|no|ok(ay)?|so|now|well|but|and"
    r"|(i|we|you|he|she|they|it|here|there|that)('s| .*)",
    re.IGNORECASE,
)
"""Spoken words that often precede a colon and are not speaker names."""


def strip_subtitle_formatting(text: str) -> str:
    """Return `text` in Unicode NFC without formatting tags, entities, redundant whitespace or empty lines."""
    text = re.sub(r"\\[Nn]|(?i:<br ?/?>)", "\n", text).replace("\\h", " ")
    text = re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), _FORMATTING.sub("", text))
    lines = (" ".join(line.split()) for line in unicodedata.normalize("NFC", text).splitlines())
    return "\n".join(filter(None, lines))


def split_cues_by_speaker(cues: Sequence[Cue]) -> tuple[Cue, ...]:
    """Return unformatted cues with one speaker each. By subtitle convention, a label applies until the next label."""
    cue_lines = [_split_lines_with_speakers(cue) for cue in cues]
    label_counts = Counter(
        label["name"] for lines in cue_lines for _, line in lines if (label := _SPEAKER_LABEL.match(line))
    )
    split_cues: list[Cue] = []
    speaker = ""
    for cue, lines in zip(cues, cue_lines, strict=True):
        turns: list[tuple[str, str]] = []
        for tagged_speaker, line in lines:
            speaker = tagged_speaker or speaker
            if not cue.words and (label := _SPEAKER_LABEL.match(line)) and _is_speaker_name(label, label_counts):
                speaker, line = label["name"], label["utterance"]
            line_speaker = cue.speaker or speaker
            if turns and turns[-1][0] == line_speaker:
                line = f"{turns.pop()[1]}\n{line}"
            if line.strip():
                turns.append((line_speaker, line.strip()))
        split_cues += _split_cue_into_speaker_turns(cue, turns)
    return tuple(split_cues)


def _split_lines_with_speakers(cue: Cue) -> list[tuple[str, str]]:
    """Return (speaker, unformatted line) pairs. The speaker comes from a voice tag or a screenplay heading."""
    parts = ["", *_VOICE_TAG.split(cue.text)]
    lines = [
        (strip_subtitle_formatting(tagged_speaker), line)
        for tagged_speaker, text in zip(parts[::2], parts[1::2], strict=True)
        for line in strip_subtitle_formatting(text).splitlines()
    ]
    if cue.start_s is None:
        for index, ((_, line), (_, next_line)) in enumerate(list(pairwise(lines))):
            heading = _SCREENPLAY_NAME.fullmatch(line)
            name = heading["name"] if heading else ""
            if (
                name.isupper()
                and len(name.split()) <= 2
                and not next_line.isupper()
                and not _NON_NAME_PREFIX.fullmatch(name)
            ):
                lines[index] = (name, "")
    return lines


def _is_speaker_name(label: re.Match[str], label_counts: Counter[str]) -> bool:
    name, parts = label["name"], label["name"].split()
    if label["open"]:
        return True
    if len(parts) > 3 or _NON_NAME_PREFIX.fullmatch(name):
        return False
    if all(part[0].isupper() or part.isdigit() for part in parts):
        return name.isupper() or label_counts[name] > 1 or not label["utterance"][:1].islower()
    return len(parts) == 1 and label_counts[name] > 1


def _split_cue_into_speaker_turns(cue: Cue, turns: list[tuple[str, str]]) -> list[Cue]:
    """Divide the cue's interval among the (speaker, text) `turns` in proportion to their text lengths."""
    if cue.start_s is None or cue.end_s is None or len(turns) < 2:
        return [replace(cue, text=text, speaker=speaker) for speaker, text in turns]
    character_duration_s = (cue.end_s - cue.start_s) / sum(len(text) for _, text in turns)
    cues: list[Cue] = []
    start_s = cue.start_s
    for speaker, text in turns:
        cues.append(Cue(text, start_s, start_s + len(text) * character_duration_s, speaker))
        start_s += len(text) * character_duration_s
    return cues
