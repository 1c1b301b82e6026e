"""Builds the sparse curves of a face. Lip closures and blinks reach their full value at any frame rate."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...core.face import FaceMotion
from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ..curves import BoneCurve, Curves, KeyingOptions, PropertyCurve
from ..keyframes.channels import LOCATION
from ..math.euler import convert_quaternions_to_euler
from ..math.quaternions import convert_axis_angle_to_quaternion
from ..math.vectors import compute_norms
from ..rig import Rig
from .face_rig import BoneTarget, FaceControl, FaceRig, PropertyTarget
from .reduction import fit_monotone_spline_keyframes

PART = "face"

_ARKIT_MOUTH_PREFIXES = ("jaw", "mouth", "tongue")
_MOUTH_PREFIXES = ("viseme_", *_ARKIT_MOUTH_PREFIXES)
_CLOSURES = (
    (_MOUTH_PREFIXES, ("viseme_FF", "viseme_PP")),
    (("eyeBlink",), ("eyeBlinkLeft", "eyeBlinkRight")),
)
"""The prefixes of channels that are retimed together, and the channels whose peaks they keep, by rising priority."""
_MIN_CLOSURE_WEIGHT = 0.5
# Errors are fractions of a target's full offset.
_ERROR_PER_TOLERANCE = 2.5
_MAX_ERROR = 0.15
_EXACT_ERROR = 0.005
"""The maximum error on a closure and at rest."""


class _SampledFace:
    """A `FaceMotion` on scene frames. The frame nearest to each closure samples the closure's peak."""

    def __init__(self, face: FaceMotion, face_rig: FaceRig, keying: KeyingOptions, frames: Array) -> None:
        self.frames = frames
        self.tracks: dict[str, Array] = {}
        self._closure_rows: dict[str, Array] = {}
        self._max_error = min(_ERROR_PER_TOLERANCE * keying.tolerance, _MAX_ERROR)
        source_tracks, source_rows = dict(zip(face.channels, face.values.T, strict=True)), np.arange(len(face.values))
        positions = (frames - keying.start_frame) * face.fps / keying.fps
        positions_by_channel: dict[str, Array] = {}
        for prefixes, peak_channels in _CLOSURES:
            peak_tracks = [source_tracks[channel] for channel in peak_channels if channel in source_tracks]
            retimed, closure_rows = _snap_sample_positions_to_peaks(positions, face.fps / keying.fps, peak_tracks)
            for channel in (channel for channel in face.channels if channel.startswith(prefixes)):
                positions_by_channel[channel], self._closure_rows[channel] = retimed, closure_rows
        for channel, track in source_tracks.items():
            self.tracks[channel] = np.interp(positions_by_channel.get(channel, positions), source_rows, track)
        mouth_channels = (name for name in face.channels if name.startswith(_MOUTH_PREFIXES) and name != "viseme_sil")
        self._is_mouth_at_rest = self.sum_weighted_face_channels(dict.fromkeys(mouth_channels, 1.0)) < _EXACT_ERROR
        fade = (1 - self.sum_weighted_face_channels(dict.fromkeys(face_rig.assigned_visemes, 1.0))).clip(0, 1)
        for channel in (channel for channel in face.channels if channel.startswith(_ARKIT_MOUTH_PREFIXES)):
            self.tracks[channel] *= fade

    def sum_weighted_face_channels(self, weights: dict[str, float]) -> Array:
        """Return the weighted sum on each frame, from 0 to 1."""
        terms = (weight * self.tracks[channel] for channel, weight in weights.items() if channel in self.tracks)
        return sum(terms, np.zeros(len(self.frames))).clip(0, 1)

    def sum_face_control_offsets(self, controls: Sequence[FaceControl]) -> Array:
        """Return the total offset of `controls`, which share a property, with shape (frames, components)."""
        return np.sum(
            [np.outer(self.sum_weighted_face_channels(item.weights), item.target.offset) for item in controls], 0
        )

    def compute_per_frame_error_tolerances(self, controls: Sequence[FaceControl], offsets: Array) -> Array:
        """Return the error that each frame of `offsets` may have, in the same unit."""
        scale = max(float(np.linalg.norm(control.target.offset)) for control in controls)
        is_exact = compute_norms(offsets)[:, 0] < _EXACT_ERROR * scale / 2
        channels = {channel for control in controls for channel in control.weights}
        if all(channel.startswith(_MOUTH_PREFIXES) for channel in channels):
            is_exact &= self._is_mouth_at_rest  # an exact 0 is invisible while other shapes move the mouth
        for channel in channels & self._closure_rows.keys():
            is_exact[self._closure_rows[channel]] = True
        return scale * np.where(is_exact, min(_EXACT_ERROR, self._max_error), self._max_error)


def add_face_curves(curves: Curves, face: FaceMotion, face_rig: FaceRig, rig: Rig, keying: KeyingOptions) -> Curves:
    """Return `curves` with those of the face over the same frames. Bone curves are offsets to the underlying pose."""
    sampled = _SampledFace(face, face_rig, keying, np.arange(curves.frame_start, curves.frame_end + 1))
    property_groups: dict[tuple[str, str], list[FaceControl]] = defaultdict(list)
    bone_groups: dict[tuple[str, str], list[FaceControl]] = defaultdict(list)
    body_bones = {curve.bone for curve in curves.curves}
    for control in face_rig.controls:
        target = control.target
        if sampled.tracks.keys().isdisjoint(control.weights):
            continue
        if isinstance(target, PropertyTarget):
            property_groups[target.object_name, target.data_path].append(control)
        elif target.name not in body_bones:
            bone_groups[target.name, target.kind].append(control)
    bone_curves = (_build_face_bone_curve(sampled, controls, rig) for controls in bone_groups.values())
    property_curves = _build_face_property_curves(sampled, list(property_groups.values()))
    return replace(
        curves, curves=(*curves.curves, *bone_curves), property_curves=(*curves.property_curves, *property_curves)
    )


def _snap_sample_positions_to_peaks(positions: Array, step: float, tracks: Sequence[Array]) -> tuple[Array, Array]:
    """Move the nearest of `positions`, which are `step` source rows apart, to each peak. Also return their indices."""
    retimed, is_closure = positions.copy(), np.zeros(len(positions), bool)
    for track in tracks:
        padded = np.pad(track, 1)
        peaks = np.flatnonzero((track >= _MIN_CLOSURE_WEIGHT) & (track >= padded[:-2]) & (track >= padded[2:]))
        peaks = peaks[np.argsort(track[peaks], kind="stable")]  # of two peaks on one frame, the higher is assigned last
        rows = np.round((peaks - positions[0]) / step).astype(int)
        is_in_range = (rows >= 0) & (rows < len(positions))
        retimed[rows[is_in_range]], is_closure[rows[is_in_range]] = peaks[is_in_range], True
    return retimed, np.flatnonzero(is_closure)


def _build_face_property_curves(sampled: _SampledFace, groups: list[list[FaceControl]]) -> Iterator[PropertyCurve]:
    targets = [controls[0].target for controls in groups if isinstance(controls[0].target, PropertyTarget)]
    samples, max_errors = np.empty((2, len(groups), len(sampled.frames)))
    for index, (target, controls) in enumerate(zip(targets, groups, strict=True)):
        offsets = sampled.sum_face_control_offsets(controls)
        samples[index] = target.rest + offsets[:, 0]
        max_errors[index] = sampled.compute_per_frame_error_tolerances(controls, offsets)
    curve_keys = fit_monotone_spline_keyframes(samples[..., None], max_errors)
    for target, (rows, values, slopes) in zip(targets, curve_keys, strict=True):
        keys = sampled.frames[rows], values.astype(np.float32), slopes.astype(np.float32)
        yield PropertyCurve(target.object_name, target.data_path, PART, *keys)


def _build_face_bone_curve(sampled: _SampledFace, controls: Sequence[FaceControl], rig: Rig) -> BoneCurve:
    target, offsets = controls[0].target, sampled.sum_face_control_offsets(controls)
    assert isinstance(target, BoneTarget)
    rotation_mode = rig.rotation_modes[rig.names.index(target.name)] if rig.rotation_modes else "QUATERNION"
    mode = LOCATION if target.kind == "location" else rotation_mode
    max_errors = sampled.compute_per_frame_error_tolerances(controls, offsets) * (0.5 if mode == "QUATERNION" else 1)
    samples = _convert_offsets_to_bone_values(offsets, mode)
    [(rows, values, slopes)] = fit_monotone_spline_keyframes(samples[None], max_errors[None])
    keys = sampled.frames[rows], values.astype(np.float32), slopes.astype(np.float32)
    attribute = "location" if mode == LOCATION else f"rotation_{'euler' if len(mode) == 3 else mode.lower()}"
    return BoneCurve(target.name, attribute, PART, tuple(range(values.shape[1])), *keys)


def _convert_offsets_to_bone_values(offsets: Array, mode: str) -> Array:
    """Convert translations or rotation vectors to the values of the pose bone's property."""
    if mode == LOCATION:
        return offsets
    angles = compute_norms(offsets)
    if mode == "AXIS_ANGLE":  # Blender normalizes the axis
        return np.concatenate([angles, offsets], 1)
    quaternions = convert_axis_angle_to_quaternion(normalize_vectors(offsets), angles)
    return quaternions if mode == "QUATERNION" else convert_quaternions_to_euler(quaternions, mode)
