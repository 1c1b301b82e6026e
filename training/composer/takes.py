"""One take: a speech passage animated under randomly sampled direction."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ...core.audio.features import ACCENT, ACTIVE
from ...core.conditioning.conditions import (
    SLIDERS,
    Conditions,
    build_per_frame_gesture_tags,
    convert_time_to_frame,
    sample_per_frame_gesture_variants,
    sample_performer_traits,
    sample_slow_sinusoidal_noise,
)
from ...core.gestures import MEANINGS
from ...core.skeleton import FPS
from ...core.speech import Tag, Word
from ...core.text.normalization import normalize_word
from ...core.types import Array
from ..corpus import Recording
from ..text_corpus.lexicon import HELD_OUT_WORDS, substitute_synonyms
from ..text_corpus.lines import ScriptLine
from .arms import ArmAnimator
from .channels import TRUNK_SIZE, WRIST, BodyChannels, convert_channels_to_bone_vectors
from .motifs import BeatMotif
from .passages import SpeechPassage
from .planning import build_per_frame_gesture_meanings, plan_gestures
from .repertoire import Repertoire
from .secondary_motion import animate_upper_body_from_gestures
from .styles import STYLES


@dataclass(frozen=True, eq=False)
class TakeComposer:
    """Composes takes from the material that is common to a whole corpus."""

    repertoire: Repertoire
    motifs_by_style: dict[str, list[BeatMotif]]
    script_lines_by_split: dict[str, list[ScriptLine]]

    def synthesize_gesture_recording(self, conditions: Conditions, meanings: list[str | None], style: str) -> Recording:
        """Animate `conditions` deterministically. `meanings` has one item per word; `style` is a key of `STYLES`."""
        events = plan_gestures(conditions, meanings, STYLES[style])
        animator = ArmAnimator(conditions, STYLES[style], self.motifs_by_style[style], self.repertoire)
        vectors = animate_upper_body_from_gestures(animator, events)
        return Recording(conditions, vectors, build_per_frame_gesture_meanings(events, conditions.frame_count))

    def synthesize_random_gesture_take(self, passage: SpeechPassage, style: str, rng: np.random.Generator) -> Recording:
        """Sample the text, performer, sliders, tags, pins and rest pose for `passage`, and animate it.

        The motion follows clean inputs. The returned conditions hold the noisy features and words that a network gets.
        """
        frame_count = len(passage.features)
        sliders = _sample_random_slider_tracks(frame_count, rng)
        labelled_words = [
            (word, meaning)
            for word, meaning in _sample_transcript_variant(passage, self.script_lines_by_split[passage.split], rng)
            if sliders[convert_time_to_frame(word.start_s, frame_count), SLIDERS.index("speaking")] > 0.5
        ]
        pin_frames = np.unique(rng.integers(frame_count, size=rng.poisson(frame_count / 75) * (rng.random() < 0.15)))
        pin_frames = pin_frames[np.diff(pin_frames, prepend=-FPS) >= FPS]
        conditions = Conditions(
            _mask_non_speech_features(passage),
            tuple(word for word, _ in labelled_words),
            np.array([name == style for name in STYLES], float),
            sample_performer_traits(rng),
            sample_per_frame_gesture_variants(passage.features, rng),
            build_per_frame_gesture_tags(_sample_random_gesture_tags(passage, rng), frame_count),
            sliders,
            sample_slow_sinusoidal_noise(frame_count, rng),
            pin_frames,
            _sample_jittered_mirrored_poses(self.repertoire.gesture_poses, len(pin_frames), rng),
            self._sample_rest_pose(rng),
        )
        recording = self.synthesize_gesture_recording(conditions, [meaning for _, meaning in labelled_words], style)
        noisy_conditions = replace(
            conditions, features=passage.features, words=_add_noise_to_transcript_words(conditions.words, rng)
        )
        return replace(recording, conditions=noisy_conditions)

    def _sample_rest_pose(self, rng: np.random.Generator) -> Array | None:
        if rng.random() > 0.22:
            return None
        candidates = self.repertoire.rest_poses if rng.random() < 0.7 else self.repertoire.gesture_poses
        return _sample_jittered_mirrored_poses(candidates, 1, rng)[0]


def _sample_jittered_mirrored_poses(candidates: Array, pose_count: int, rng: np.random.Generator) -> Array:
    """Return `pose_count` x 42 x 3 from `candidates`, randomly mirrored and with jittered wrists."""
    arms = candidates[rng.integers(len(candidates), size=pose_count)][:, :: rng.choice([-1, 1])]
    arms[..., WRIST] += rng.normal(0, 0.03, arms[..., WRIST].shape)
    if not pose_count:  # checked after the draws, because they advance `rng` even for no poses
        return np.zeros((0, 42, 3))
    return convert_channels_to_bone_vectors(BodyChannels(arms, np.zeros((pose_count, TRUNK_SIZE))))


def _mask_non_speech_features(passage: SpeechPassage) -> Array:
    """Zero the accents and the activity outside words, so that the networks learn to ignore music and noise."""
    word_mask = np.zeros(len(passage.features), bool)
    for word in passage.words:
        word_mask[max(int(word.start_s * FPS) - 2, 0) : int(word.end_s * FPS) + 3] = True
    features = passage.features.astype(np.float32)
    features[~word_mask, ACCENT] = features[~word_mask, ACTIVE] = 0
    return features


def _sample_transcript_variant(
    passage: SpeechPassage, script_lines: list[ScriptLine], rng: np.random.Generator
) -> list[tuple[Word, str | None]]:
    """Return words with their meanings: the transcript, script lines, scrambled words, or no text.

    Script lines are put on the passage's word times, so that the audio does not predict a meaning.
    """
    source = rng.choice(["transcript", "script", "none", "scrambled"], p=[0.33, 0.5, 0.13, 0.04])
    if source == "transcript":
        pairs = zip(passage.words, passage.meanings, strict=True)
        return [(word, meaning) for word, meaning in pairs if normalize_word(word.text) not in HELD_OUT_WORDS]
    if source == "scrambled":
        return [(replace(word, text="".join(rng.permutation([*word.text, "k", "u"]))), None) for word in passage.words]
    script_words: list[tuple[str, str | None]] = []
    while source == "script" and (remaining_count := len(passage.words) - len(script_words)) > 0:
        candidates = (script_lines[index] for index in rng.integers(len(script_lines), size=30))
        line = next((candidate for candidate in candidates if len(candidate.words) <= remaining_count), None)
        if line is None:
            break
        if passage.split == "train" and rng.random() < 0.6:
            line = substitute_synonyms(line, rng)
        script_words += zip(line.words, line.meanings, strict=True)
    return [
        (replace(word, text=text), meaning) for word, (text, meaning) in zip(passage.words, script_words, strict=False)
    ]


def _add_noise_to_transcript_words(words: tuple[Word, ...], rng: np.random.Generator) -> tuple[Word, ...]:
    """Imitate users' transcripts: jitter the times, and sometimes remove case and punctuation."""
    is_normalized, jitter_s = rng.random() < 0.1, rng.uniform(0, 0.05)
    shifts_s = rng.normal(0, jitter_s, len(words))
    starts_s = np.maximum.accumulate(np.array([word.start_s for word in words]) + shifts_s).clip(0)
    return tuple(
        Word(
            normalize_word(word.text) if is_normalized and "?" not in word.text else word.text,
            start_s,
            max(word.end_s + shift_s, start_s + 0.02),
        )
        for word, start_s, shift_s in zip(words, starts_s.tolist(), shifts_s.tolist(), strict=True)
    )


def _sample_random_slider_tracks(frame_count: int, rng: np.random.Generator) -> Array:
    """Return `frame_count` x `SLIDERS`. Most tracks keep their default; the others change every 3 to 12 s."""

    def build_piecewise_constant_track(values: Array) -> Array:
        return np.repeat(values, rng.integers(3 * FPS, 12 * FPS, len(values)))[:frame_count]

    step_count = frame_count // (3 * FPS) + 1
    tracks = np.zeros((frame_count, len(SLIDERS)))
    for column in np.flatnonzero(rng.random(3) < 0.2):
        values = rng.uniform(-1.3, 1.3, step_count).clip(-1, 1)
        tracks[:, column] = gaussian_filter1d(
            build_piecewise_constant_track(values), rng.uniform(0.5, FPS), mode="nearest"
        )
    tracks[:, SLIDERS.index("speaking")] = (
        build_piecewise_constant_track(rng.random(step_count) < 0.45) if rng.random() < 0.12 else 1
    )
    return tracks


def _sample_random_gesture_tags(passage: SpeechPassage, rng: np.random.Generator) -> tuple[Tag, ...]:
    """Return tags on words or at arbitrary times, and sometimes a `[rest]` range. Most passages get none."""
    if rng.random() > 0.3:
        return ()
    duration_s = len(passage.features) / FPS
    tags: list[Tag] = []
    for index in rng.integers(len(passage.words), size=1 + rng.poisson(duration_s / 5)):
        word, name = passage.words[index], MEANINGS[rng.integers(len(MEANINGS))]
        time_s = rng.uniform(0, duration_s)
        tags.append(Tag(name, word.start_s, word.end_s) if rng.random() < 0.7 else Tag(name, time_s, time_s))
    if rng.random() < 0.35:
        start_s = rng.uniform(-2, duration_s)
        tags.append(Tag("rest", start_s, start_s + rng.uniform(0.3, 9)))
    return tuple(tags)
