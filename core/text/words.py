"""Tokenize unformatted text into spoken words and gesture tags, and group timed words into cues."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from ..gestures import AIMING_TAGS, TAGS, TARGETED_TAGS
from ..speech import Cue, Word

_HAN, _HIRAGANA, _KATAKANA = r"\u3005\u3400-\u9fff\U00020000-\U0003134f", r"\u3041-\u309f", r"\u30a1-\u30fa\u30fc"
_SOUTH_EAST_ASIAN = r"\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
_UNSPACED = f"{_HAN}{_HIRAGANA}{_KATAKANA}{_SOUTH_EAST_ASIAN}"
_TERMINATORS = r".!?\u2026\u3002\uff01\uff1f\u061f\u0964"
_PUNCTUATION = rf"{_TERMINATORS},;:\u3001\uff0c\uff1a\uff1b\u060c\u061b"
_WORD = re.compile(
    # Without a dictionary, scripts without spaces are split into segments of about one word's length.
    rf"((?:[{_HAN}]{{1,2}}|[{_KATAKANA}]+|[{_HIRAGANA}])[{_HIRAGANA}\u30fc]{{0,3}}"
    rf"|(?:[{_SOUTH_EAST_ASIAN}](?:(?!\w)[{_SOUTH_EAST_ASIAN}])*){{1,4}}"
    rf"|[$\u00a3\u20ac]?[^\W_](?:(?!--|\.\.)[^\s{_UNSPACED}\u2013\u2014\u2026\u3001\u3002\uff0c\uff01\uff1f])*)"
    rf"(\.{{2,}}[!?]*|[^\w{_PUNCTUATION}\n]{{0,3}}[{_PUNCTUATION}]+(?=\W|$|[{_UNSPACED}])"
    rf"|[{_PUNCTUATION}]+| ?(?:[\u2013\u2014]|--))?"
)
_QUOTES = re.compile(rf"[\s\"*_\u201c\u201d\u00bb\u300d\u300f()]|(?<=[{_PUNCTUATION}])['\u2019]$")
_ANNOTATION = re.compile(
    r"[\[\u3010]([^\[\]\u3010\u3011]*)[\]\u3011]|[(\uff08]([^()\uff08\uff09]*)[)\uff09]"
    r"|[\u266a\u266b](?:(?:[^\u266a\u266b\n]*\n)?[^\u266a\u266b\n]+[\u266a\u266b]|.*)"
    r"|\*(?:laugh|sigh|cough|gasp|chuckle|music)\w*\*"
)
_SOUND_DESCRIPTION = re.compile(
    r"(?:\w+ )?(?:(?:laugh|sigh|cough|gasp|chuckl|giggl|sob|cr[iy]|scream|shout|yell|whisper|mutter|mumbl|groan|grunt"
    r"|sniff|scoff|snor|sneez|pant|hum|sing|clap|cheer|knock|ring|slam|beep|bark|exhal|inhal|breath|paus|smil|grin"
    r"|nod|shrug|stammer|stutter|chatter|play)[bdmnp]?(?:e?s|ing)|clears throat)(?: \w+ly)?"
    r"|(?:soft|quiet|loud|angri|sad|nervous|sarcastic|gent)(?:al)?ly|laughter|applause|music|pause|beat|inaudible",
    re.IGNORECASE,
)
_TAG_ALIASES = {"shrugs": "shrug", "nods": "nod", "shakes head": "shake", "wave": "greeting"}

_MAX_CUE_PAUSE_S, _MAX_CUE_BYTES = 0.7, 64


class TagSpan(NamedTuple):
    """A tag on the words with indices `first` to `last`, inclusive. In a text without words both are 0."""

    name: str
    first: int
    last: int
    target: str = ""


class SpokenText(NamedTuple):
    """The spoken words of a text, its tags, and warnings about misspelled tags."""

    words: list[str]
    """Each word has its trailing punctuation, even if a space separates them, and no quotation marks."""
    tag_spans: list[TagSpan]
    notes: list[str]


def parse_spoken_text(text: str) -> SpokenText:
    """Tokenize `text`, omitting sound descriptions, stage directions and lyrics.

    A tag attaches to the next word, or to the previous word if the tag closes a phrase.
    """
    notes: list[str] = []
    tag_positions: list[tuple[tuple[str, str], int, bool]] = []
    spoken_prefix, end = "", 0
    for annotation in _ANNOTATION.finditer(text):
        before = text[max(annotation.start() - 4, 0) : annotation.start()]
        after = text[annotation.end() : annotation.end() + 4]
        if annotation[2] is not None and not _is_stage_direction(annotation[2], before):
            continue
        spoken_prefix += f"{text[end : annotation.start()]} "
        end, name = annotation.end(), (annotation[1] or "").strip().casefold()
        if tag := parse_tag_name_and_target(annotation[1] or ""):
            follows_word, ends_line = before[-1:].isalnum() and after[:1] == " ", after[:1] == "\n" != before[-1:]
            closes_phrase = follows_word or ends_line or bool(re.match(rf" ?[{_PUNCTUATION}]", after))
            tag_positions.append((tag, len(spoken_prefix), closes_phrase))
        elif suggestions := get_close_matches(name, TAGS + AIMING_TAGS, 1, 0.8):
            notes.append(f"[{name}] is not a gesture and was left out. Did you mean [{suggestions[0]}]?")
    matches = list(_WORD.finditer(spoken_prefix + text[end:]))
    words, starts = [_QUOTES.sub("", word[0]) for word in matches], [word.start() for word in matches]
    tag_spans = [
        _resolve_gesture_tag_word_range(words, name, bisect_left(starts, offset), closes_phrase)._replace(target=target)
        for (name, target), offset, closes_phrase in tag_positions
    ]
    return SpokenText(words, tag_spans, notes)


def parse_tag_name_and_target(content: str) -> tuple[str, str] | None:
    """Parse the text between a tag's brackets, such as `point Desk Lamp`. Return None if it is not a tag."""
    content = " ".join(content.split())
    verb, _, target = content.partition(" ")
    if verb.casefold() in TARGETED_TAGS:
        return verb.casefold(), target
    name = _TAG_ALIASES.get(content.casefold(), content.casefold())
    return (name, "") if name in TAGS + AIMING_TAGS else None


def list_tag_target_names(text: str) -> list[str]:
    """Return the targets of the tags in `text`, in order."""
    tags = (parse_tag_name_and_target(annotation[1] or "") for annotation in _ANNOTATION.finditer(text))
    return [tag[1] for tag in tags if tag and tag[1]]


def _is_stage_direction(content: str, before: str) -> bool:
    """Classify parenthesized `content` that follows `before`. Within a sentence it is usually spoken."""
    opens_sentence = re.search(rf"(?:^|[\n{_TERMINATORS}\])\u266a\u266b])[ -]*$", before)
    return bool(opens_sentence or _SOUND_DESCRIPTION.fullmatch(content) or (content.isupper() and " " in content))


def _resolve_gesture_tag_word_range(words: list[str], name: str, index: int, attaches_backward: bool) -> TagSpan:
    """A gesture spans one word. A rest spans to the end of its sentence, or back to the start if it closes one."""
    attaches_backward = attaches_backward or index == len(words)
    first = last = max(index - attaches_backward, 0)
    while name == "rest" and attaches_backward and first > 0 and not is_sentence_end(words[first - 1]):
        first -= 1
    while name == "rest" and not attaches_backward and last + 1 < len(words) and not is_sentence_end(words[last]):
        last += 1
    return TagSpan(name, first, last)


def is_sentence_end(word: str) -> bool:
    """Return whether the last character is a sentence terminator, except in Mr., Mrs., Ms. and Dr.

    SEEG and GesTran have their own rules, which define their trained inputs and differ from this one.
    """
    return bool(re.search(rf"(?<!\bMr)(?<!\bMrs)(?<!\bMs)(?<!\bDr)[{_TERMINATORS}]$", word))


def add_leading_space(word: str) -> str:
    """Prefix `word` with a space, unless its script is written without spaces."""
    return word if re.match(f"[{_UNSPACED}]", word) else f" {word}"


def join_words(words: Iterable[str]) -> str:
    """Join with spaces, except in scripts that are written without them."""
    return "".join(map(add_leading_space, words)).strip()


def group_words_into_cues(words: Sequence[Word], speaker: str = "") -> list[Cue]:
    """Return subtitle-length cues with word times, split at sentence ends and pauses."""
    phrases: list[list[Word]] = []
    for word in words:
        if phrases and not _should_end_cue_before_word(phrases[-1], word):
            phrases[-1].append(word)
        else:
            phrases.append([word])
    return [
        Cue(join_words(word.text for word in phrase), phrase[0].start_s, phrase[-1].end_s, speaker, tuple(phrase))
        for phrase in phrases
    ]


def _should_end_cue_before_word(phrase: list[Word], next_word: Word) -> bool:
    byte_count, last = len(join_words(word.text for word in phrase).encode()), phrase[-1]
    return (
        is_sentence_end(last.text)
        or next_word.start_s - last.end_s > _MAX_CUE_PAUSE_S
        or byte_count > (_MAX_CUE_BYTES / 2 if last.text.endswith(",") else _MAX_CUE_BYTES)
    )
