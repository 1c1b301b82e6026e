"""Checks that words produce their gestures. Results are measured on the motion, unless marked as self-reported."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import cycle, product
from typing import NamedTuple

import numpy as np
from cospeech.core import pose
from cospeech.core.direction import Direction
from cospeech.core.gestures import MEANINGS
from cospeech.core.models.generation import generate_motions
from cospeech.core.motion import Motion
from cospeech.core.skeleton import FPS, JOINT_INDEX, mirror_pose
from cospeech.core.speech import Speech, Tag, Word
from cospeech.core.text.normalization import normalize_word
from cospeech.core.types import Array
from cospeech.training.text_corpus.lexicon import label_words_with_gesture_meanings
from scipy.spatial.distance import cdist

from .harness import CheckResult, QualityBenchmark, convert_time_range_to_frame_slice, summarize_pass_rate
from .inputs import ENGLISH_RECORDINGS, concatenate_speech, slice_speech_to_time_range, synthesize_room_tone

_WRIST_JOINTS = [JOINT_INDEX["wrist.L"], JOINT_INDEX["wrist.R"]]
_SIZE_WORDS = {
    "big": ("enormous", "huge", "big", "massive", "giant"),
    "small": ("tiny", "small", "little", "miniature", "slight"),
    "neutral": ("brown", "wooden", "ordinary", "damp", "yellow"),
}
_PRONOUNS = ("i", "you", "we", "they", "he", "she", "it")
_MAX_OCCURRENCE_COUNT = 20
_CLASSES = (None, *MEANINGS)
_TRAP_SPLITS = ("idioms", "final_idioms", "negated")
_SPLIT_CHECKS = (
    ("test", "Test sentences get their gesture", 0.6),
    ("synonyms", "Synonyms excluded from all training text get their gesture", 0.6),
    ("unseen", "Synonyms absent from the training scripts, written independently, get theirs", 0.6),
    ("idioms", "Idioms wrongly get the literal gesture", None),
)


class WordOccurrence(NamedTuple):
    """One word in the context of its speech."""

    speech: Speech
    word_index: int

    @property
    def word(self) -> Word:
        """The word at `word_index`."""
        return self.speech.words[self.word_index]

    def replace_word_in_transcript(self, text: str) -> "WordOccurrence":
        """Substitute the word in the transcript. The audio and the word's times are unchanged."""
        words = list(self.speech.words)
        words[self.word_index] = replace(self.word, text=text)
        return WordOccurrence(replace(self.speech, words=tuple(words)), self.word_index)


def _pad_word_excerpt_with_room_tone(speech: Speech, word_index: int) -> WordOccurrence:
    """Add room tone on both sides, so that a gesture on the first word has time for its preparation phase."""
    padding = synthesize_room_tone(0.6, -60)
    return WordOccurrence(concatenate_speech(padding, speech, padding), word_index)


def _compute_wrist_separation_m(positions: Array) -> Array:
    return np.linalg.norm(np.diff(positions[:, _WRIST_JOINTS], axis=1), axis=-1)


def _compute_wrist_to_chest_distance_m(positions: Array) -> Array:
    return np.linalg.norm(positions[:, _WRIST_JOINTS] - 0.6 * positions[:, [JOINT_INDEX["neck"]]], axis=-1).min(1)


def _measure_motion_metric_around_words(
    benchmark: QualityBenchmark, occurrences: Sequence[WordOccurrence], metric: Callable[[Array], Array]
) -> Array:
    takes = benchmark.generate_motions_for_all_seeds([occurrence.speech for occurrence in occurrences])
    windows = cycle(
        convert_time_range_to_frame_slice(item.word.start_s - 0.2, item.word.end_s + 0.2) for item in occurrences
    )
    return np.array([metric(take.positions[frames]).mean() for take, frames in zip(takes, windows, strict=False)])


def _summarize_distance_comparison(
    label: str, larger_m: Array, smaller_m: Array, min_rate: float = 0.85
) -> CheckResult:
    result = summarize_pass_rate(label, larger_m > smaller_m, min_rate)
    return result._replace(measured=f"{result.measured}, by {100 * np.median(larger_m - smaller_m):.0f} cm")


def check_word_swap_changes_gesture(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """Changing one word must move the hands: wider for "big", and nearer the chest for "I" than for "you"."""

    long_words = _select_recorded_word_excerpts(
        benchmark, lambda word, meaning: meaning is None and word.end_s - word.start_s > 0.3
    )
    big, small, neutral = (
        _measure_motion_metric_around_words(
            benchmark,
            [
                occurrence.replace_word_in_transcript(text)
                for occurrence, text in zip(long_words, cycle(texts), strict=False)
            ],
            _compute_wrist_separation_m,
        )
        for texts in _SIZE_WORDS.values()
    )
    yield _summarize_distance_comparison('Real voices: hands wider for "big" than "small"', big, small)
    yield _summarize_distance_comparison('Real voices: hands wider for "big" than a neutral word', big, neutral)
    pronouns = _select_recorded_word_excerpts(benchmark, lambda word, _: normalize_word(word.text) in _PRONOUNS)
    me, you = (
        _measure_motion_metric_around_words(
            benchmark,
            [occurrence.replace_word_in_transcript(text) for occurrence in pronouns],
            _compute_wrist_to_chest_distance_m,
        )
        for text in ("I", "you")
    )
    yield _summarize_distance_comparison('Real voices: a hand nearer the chest for "I" than "you"', you, me)
    for label, larger_meaning, smaller_meaning, metric in (
        ('hands wider for "big" than "small"', "big", "small", _compute_wrist_separation_m),
        ('hands wider for "big" than a neutral word', "big", None, _compute_wrist_separation_m),
        ('a hand nearer the chest for "I" than "you"', "you", "me", _compute_wrist_to_chest_distance_m),
    ):
        pairs = _find_lines_differing_in_one_word(benchmark, "test", larger_meaning, smaller_meaning)
        larger_m, smaller_m = (
            _measure_motion_metric_around_words(benchmark, occurrences, metric)
            for occurrences in zip(*pairs, strict=True)
        )
        yield _summarize_distance_comparison(f"Test sentences: {label}", larger_m, smaller_m)


def _select_recorded_word_excerpts(
    benchmark: QualityBenchmark, predicate: Callable[[Word, str | None], bool]
) -> list[WordOccurrence]:
    """Cut 7 s around each word that satisfies `predicate(word, meaning)` and has no labelled word within 0.8 s."""
    occurrences: list[WordOccurrence] = []
    for speech in (benchmark.inputs.recordings[name] for name in ENGLISH_RECORDINGS):
        labelled = list(
            zip(speech.words, label_words_with_gesture_meanings([word.text for word in speech.words]), strict=True)
        )
        for word, meaning in labelled:
            has_neighbor = any(label and 0 < abs(other.start_s - word.start_s) < 0.8 for other, label in labelled)
            if predicate(word, meaning) and not has_neighbor and 1 < word.start_s < speech.duration_s - 1:
                start_s = max(word.start_s - 4, 0)
                word_index = sum(start_s <= other.start_s < word.start_s for other in speech.words)
                occurrences.append(
                    WordOccurrence(slice_speech_to_time_range(speech, start_s, word.start_s + 3), word_index)
                )
    indices = np.unique(np.linspace(0, len(occurrences) - 1, _MAX_OCCURRENCE_COUNT).round())
    return [occurrences[int(index)] for index in indices]


def _find_lines_differing_in_one_word(
    benchmark: QualityBenchmark, split: str, first_meaning: str, second_meaning: str | None
) -> Iterator[tuple[WordOccurrence, WordOccurrence]]:
    """Yield the pairs of lines of `split` that differ only in one word, which has these meanings."""
    for (first, first_speech), (second, second_speech) in product(benchmark.inputs.scripts[split], repeat=2):
        if first_meaning in first.meanings and len(first.words) == len(second.words):
            index = first.meanings.index(first_meaning)
            is_minimal_pair = sum(map(str.__ne__, first.words, second.words)) == 1
            if (
                is_minimal_pair
                and first.words[index] != second.words[index]
                and second.meanings[index] == second_meaning
            ):
                yield (
                    _pad_word_excerpt_with_room_tone(first_speech, index),
                    _pad_word_excerpt_with_room_tone(second_speech, index),
                )


def check_gestures_are_classifiable(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """Classify each gesture by its nearest neighbor among the same performer's tagged gestures on neutral lines."""
    galleries = _build_gesture_galleries(benchmark)
    label = f"Tags are classified correctly among {len(_CLASSES)} (upper bound for the next rows)"
    yield summarize_pass_rate(
        label, np.concatenate([gallery.cross_validate_gesture_classifier() for gallery in galleries]), 0.7
    )
    for split, label, min_rate in _SPLIT_CHECKS:
        yield _summarize_split_outcomes(label, _classify_split_gestures(benchmark, split), min_rate)


def check_gestures_on_final_splits(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """Measure synonyms, idioms and pronouns on the sentences that nothing is tuned on."""
    synonyms, idioms = (_classify_split_gestures(benchmark, split) for split in ("final_synonyms", "final_idioms"))
    yield _summarize_split_outcomes("Final set: unseen synonyms get their gesture", synonyms, 0.7)
    result = _summarize_split_outcomes("Final set: idioms wrongly get the literal gesture", idioms, None)
    yield result._replace(target="at most 25%", is_met=np.mean([item.is_recognized for item in idioms]) <= 0.25)
    you_m, me_m = (
        _measure_motion_metric_around_words(benchmark, occurrences, _compute_wrist_to_chest_distance_m)
        for occurrences in zip(
            *_find_lines_differing_in_one_word(benchmark, "final_pronouns", "you", "me"), strict=True
        )
    )
    yield _summarize_distance_comparison('Final set: a hand nearer the chest for "I" than "you"', you_m, me_m, 0.9)


@cache
def _build_gesture_galleries(benchmark: QualityBenchmark) -> list["_GestureGallery"]:
    return [_GestureGallery(benchmark, seed) for seed in benchmark.seeds]


def _classify_split_gestures(benchmark: QualityBenchmark, split: str) -> list["_WordOutcome"]:
    galleries = _build_gesture_galleries(benchmark)
    return [outcome for gallery in galleries for outcome in gallery.generate_and_classify_split_gestures(split)]


def _summarize_split_outcomes(label: str, outcomes: Sequence["_WordOutcome"], min_rate: float | None) -> CheckResult:
    result = summarize_pass_rate(label, [outcome.is_recognized for outcome in outcomes], min_rate)
    reported_rate = np.mean([outcome.is_reported for outcome in outcomes])
    return result._replace(measured=f"{result.measured}; self-reported {reported_rate:.0%}")


def check_negated_word_loses_gesture(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """A negated word must lose its gesture, and the same word in the sentence's positive form must keep it."""
    negated, affirmative = (_classify_split_gestures(benchmark, split) for split in ("negated", "affirmative"))
    for label, outcomes, min_rate, max_rate, target in (
        ("Negated words wrongly get the literal gesture", negated, 0, 0.05, "at most 5%"),
        ("Their positive forms get it", affirmative, 0.85, 1, "85%"),
    ):
        count = sum(outcome.is_recognized for outcome in outcomes)
        measured = f"{count} of {len(outcomes)}; self-reported {sum(outcome.is_reported for outcome in outcomes)}"
        yield CheckResult(label, measured, target, min_rate <= count / len(outcomes) <= max_rate)
    # The whole line is measured, because the gesture for "no" on the negation itself also moves the hands outwards.
    negated_m, affirmative_m = (
        np.array([_compute_wrist_separation_m(item.take.positions).max() for item in outcomes if item.meaning == "big"])
        for outcomes in (negated, affirmative)
    )
    label = 'Widest hands in the whole line: narrower for a negated "big" than for its positive form'
    result = summarize_pass_rate(label, negated_m < affirmative_m, 0.85)
    medians = f"median {100 * np.median(negated_m):.0f} cm against {100 * np.median(affirmative_m):.0f} cm"
    yield result._replace(measured=f"{result.measured}; {medians}")


class _WordOutcome(NamedTuple):
    """Whether the gesture for `meaning` is on its word: in the motion, and in the model's own list of gestures."""

    meaning: str
    take: Motion
    is_recognized: bool
    is_reported: bool


class _GestureGallery:
    """One performer's gestures for every tag, and for no tag, on the neutral test lines."""

    def __init__(self, benchmark: QualityBenchmark, seed: int) -> None:
        self.benchmark, self.seed = benchmark, seed
        neutral_speeches = [speech for line, speech in benchmark.inputs.scripts["test"] if not any(line.meanings)]
        carriers = [
            _pad_word_excerpt_with_room_tone(speech, (1, 0, -1, 2)[index % 4] % len(speech.words))
            for index, speech in enumerate(neutral_speeches)
        ]
        cases = [(carrier, meaning) for meaning in _CLASSES for carrier in carriers]
        self.class_indices, self.carrier_indices = np.divmod(np.arange(len(cases)), len(carriers))
        directions = [
            Direction(seed=seed, tags=(Tag(meaning, carrier.word.start_s, carrier.word.end_s),) if meaning else ())
            for carrier, meaning in cases
        ]
        _, self.features = _generate_gesture_features(benchmark, cases, directions)
        self.classifier = NearestGestureClassifier(self.features)

    def cross_validate_gesture_classifier(self) -> Array:
        """Return whether each tagged example is classified correctly by the examples on the other lines."""
        is_same_line = self.carrier_indices[:, None] == self.carrier_indices
        distances = np.where(is_same_line, np.inf, self.classifier.compute_gesture_example_distances(self.features))
        return (self.class_indices[distances.argmin(1)] == self.class_indices)[self.class_indices > 0]

    def generate_and_classify_split_gestures(self, split: str) -> list[_WordOutcome]:
        """Generate and classify each trap of a split that consists of traps, or else each labelled word."""
        cases = [
            (_pad_word_excerpt_with_room_tone(speech, word_index), meaning)
            for line, speech in self.benchmark.inputs.scripts[split]
            for word_index, meaning in (line.traps if split in _TRAP_SPLITS else enumerate(line.meanings))
            if meaning
        ]
        takes, features = _generate_gesture_features(self.benchmark, cases, [Direction(seed=self.seed)] * len(cases))
        predictions = self.class_indices[self.classifier.compute_gesture_example_distances(features).argmin(1)]
        return [
            _WordOutcome(
                meaning,
                take,
                _CLASSES[prediction] == meaning,
                Tag(meaning, occurrence.word.start_s, occurrence.word.end_s) in take.gestures,
            )
            for take, (occurrence, meaning), prediction in zip(takes, cases, predictions, strict=True)
        ]


def _generate_gesture_features(
    benchmark: QualityBenchmark, cases: Sequence[tuple[WordOccurrence, str | None]], directions: Sequence[Direction]
) -> tuple[list[Motion], Array]:
    """Return a take for each case, and cases x 10 x features around their words."""
    takes = generate_motions(benchmark.model, [occurrence.speech for occurrence, _ in cases], directions)
    words = [occurrence.word for occurrence, _ in cases]
    return takes, np.array([_extract_gesture_features(take, word) for take, word in zip(takes, words, strict=True)])


def _extract_gesture_features(motion: Motion, word: Word) -> Array:
    """Return 10 x features: 0.5 s around the word at five time shifts, also mirrored, since either hand may lead."""
    center_frame = round((word.start_s + min(word.end_s, word.start_s + 0.4)) / 2 * FPS)
    frames = center_frame + np.array([0, -1, 1, -2, 2])[:, None] + np.arange(-2, 7, 2)
    frames = frames.clip(0, len(motion.vectors) - 1)
    variants = (motion.vectors, mirror_pose(motion.vectors))
    return np.concatenate(
        [pose.encode_bone_vectors_to_pose_code(vectors[frames]).reshape(len(frames), -1) for vectors in variants]
    )


class NearestGestureClassifier:
    """Euclidean distances to example gestures, with each body part normalized by its standard deviation."""

    def __init__(self, examples: Array) -> None:
        variances = examples.reshape(-1, pose.CODE_SIZE).var(0)
        weights = np.ones(pose.CODE_SIZE)
        for part, weight in ((pose.TORSO, 0.5), (pose.HEAD, 0.5), (pose.ARM, 1), (pose.PALM, 1), (pose.FINGER, 1)):
            weights[part] = weight / np.sqrt(variances[part].sum() + 1e-9)
        self.weights = np.tile(weights, examples.shape[-1] // pose.CODE_SIZE)
        self.examples = examples[:, 0] * self.weights

    def compute_gesture_example_distances(self, features: Array) -> Array:
        """Return gestures x examples: the minimum over the shifted and mirrored variants of each gesture."""
        return np.min([cdist(variant * self.weights, self.examples) for variant in features.swapaxes(0, 1)], 0)
