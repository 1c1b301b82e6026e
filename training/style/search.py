"""A greedy search for the conditioning under which a model's motion is closest to a speaker's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d

from ...core import pose
from ...core.audio.features import ACTIVE
from ...core.conditioning.conditions import PERFORMER_TRAITS, SLIDERS, Conditions
from ...core.direction import Direction
from ...core.models.base import GestureModel, ModelOutput
from ...core.models.styles import StyleConditioning
from ...core.skeleton import ARM_VECTORS, FPS
from ...core.speech import Speech
from ...core.types import Array, Progress, ignore_progress
from ..corpus import Recording
from .distance import compute_motion_style_distance

_MAX_SEARCH_FRAME_COUNT = 60 * FPS
_POSTURE_WEIGHT = 0.015
"""Per degree. It is small because the adapter can correct posture but not rhythm."""
_CANDIDATE_VALUES = {
    ("performer", PERFORMER_TRAITS.index("hand")): (-1.0,),
    ("performer", PERFORMER_TRAITS.index("rest")): (-1.0, 1.0),
    **{("sliders", SLIDERS.index(name)): (-0.6, 0.6) for name in ("energy", "width")},
    ("sliders", SLIDERS.index("handedness")): (-0.3, 0.3),
    **{("performer", PERFORMER_TRAITS.index(name)): (-0.9, 0.9) for name in ("size", "tempo", "height", "spread")},
}
"""Keyed by a `StyleConditioning` field and an index into it."""


def generate_motion_samples_in_style(
    model: GestureModel,
    conditioning: StyleConditioning,
    recordings: Sequence[Recording],
    frame_count: int,
    progress: Progress = ignore_progress,
) -> list[ModelOutput]:
    """Generate `frame_count` frames, less up to a second, for the speech of `recordings`, repeated with new seeds."""
    batch: list[Conditions] = []
    while (remaining_count := frame_count - sum(conditions.frame_count for conditions in batch)) >= FPS:
        recorded = recordings[len(batch) % len(recordings)].conditions
        speech = Speech(np.zeros(0), tuple(word for word in recorded.words if word.start_s * FPS < remaining_count))
        features = recorded.features[:remaining_count]
        conditions = Conditions.from_direction(speech, features, Direction(seed=len(batch)), model.pack)
        batch.append(conditioning.blend_style_into_conditions(replace(conditions, style=0 * conditions.style)))
    return model.generate_outputs(batch, range(len(batch)), None, progress)


def search_style_closest_to_speaker(
    model: GestureModel, recordings: Sequence[Recording], progress: Progress
) -> StyleConditioning:
    """Select the best of the model's styles, with or without the speaker's rest pose, then try each setting once."""
    target_vectors = np.concatenate([recording.vectors for recording in recordings])
    frame_count = min(_MAX_SEARCH_FRAME_COUNT, 4 * len(target_vectors))

    def compute_candidate_style_cost(conditioning: StyleConditioning) -> float:
        outputs = generate_motion_samples_in_style(model, conditioning, recordings, frame_count)
        distance = compute_motion_style_distance(np.concatenate([output.vectors for output in outputs]), target_vectors)
        return distance.statistics_distance + _POSTURE_WEIGHT * distance.posture_deg

    one_hot_styles = np.eye(len(model.pack.styles))
    updates = list(_iter_style_search_candidates(one_hot_styles, _estimate_rest_pose(recordings)))
    initial = StyleConditioning.from_style_weights(one_hot_styles[0])
    best = _replace_conditioning_array_element("performer", PERFORMER_TRAITS.index("hand"), 1.0, initial)
    best_cost = compute_candidate_style_cost(best)
    for index, apply_update in enumerate(updates):
        progress("Finding the nearest style", index / len(updates))
        candidate = apply_update(best)
        if (cost := compute_candidate_style_cost(candidate)) < best_cost:
            best, best_cost = candidate, cost
    return best


def _iter_style_search_candidates(
    styles: Array, rest_pose: Array
) -> Iterator[Callable[[StyleConditioning], StyleConditioning]]:
    for optional_rest_pose in (rest_pose[:0], rest_pose):
        yield from (partial(replace, style=style, rest_pose=optional_rest_pose) for style in styles)
    for (field, index), values in _CANDIDATE_VALUES.items():
        yield from (partial(_replace_conditioning_array_element, field, index, value) for value in values)


def _replace_conditioning_array_element(
    field: str, index: int, value: float, conditioning: StyleConditioning
) -> StyleConditioning:
    values = getattr(conditioning, field).copy()
    values[index] = value
    return replace(conditioning, **{field: values})


def _estimate_rest_pose(recordings: Sequence[Recording]) -> Array:
    """Return the arms of the most typical hold, preferring holds during silence, on an upright body."""
    vectors = np.concatenate([recording.vectors for recording in recordings]).astype(np.float32)
    voice_activity = np.concatenate([recording.conditions.features[:, ACTIVE] for recording in recordings])
    arms = vectors[:, ARM_VECTORS].reshape(len(vectors), -1)
    activity = gaussian_filter1d(np.linalg.norm(np.gradient(arms, axis=0), axis=1) * (1 + voice_activity), 3)
    hold_frames = np.argsort(activity)[: len(activity) // 5]
    median_frame = hold_frames[np.abs(arms[hold_frames] - np.median(arms[hold_frames], 0)).sum(1).argmin()]
    code, limb_columns = pose.NEUTRAL_CODE.copy(), np.r_[pose.ARM, pose.PALM]
    code[limb_columns] = pose.encode_bone_vectors_to_pose_code(vectors[median_frame])[limb_columns]
    return pose.PoseDecoder()(torch.from_numpy(code)).numpy()
