"""Finds the control behind a driven shape key, by evaluating a copy of its driver in a temporary scene."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any, NamedTuple

import bpy
from bpy.types import ID, DriverVariable, FCurve, Key, Object
from bpy.utils import escape_identifier, unescape_identifier

from ...retarget.face.face_rig import BoneTarget, FaceTarget, PropertyTarget
from .. import compat
from .armature import split_pose_bone_data_path
from .face_shapes import get_shape_keys

_MAX_CHAIN_LENGTH = 4
_TRIAL_OFFSETS = tuple(sign * 4.0**exponent for exponent in range(-4, 5) for sign in (1, -1))
_BISECTION_STEP_COUNT = 14
_MIN_REACH = 0.2
"""A variable that gives a smaller fraction of the required change does not count as the shape's control."""
_BONE_CHANNEL = re.compile(r"\.(location|rotation_euler|rotation_quaternion)(?:\[(\d)\]|\.([xyz]))")
_OUTPUT_NAME = "output"


class _Source(NamedTuple):
    """A scalar property that a driver variable reads."""

    owner: ID
    data_path: str


class _Solution(NamedTuple):
    reach: float
    """The fraction of the required change that is attained, at most 1."""
    rest: float
    offset: float


class DriverResolver:
    """Inverts the drivers of one character. `scene` holds only the probe objects."""

    def __init__(self, armature: Object, scene: bpy.types.Scene) -> None:
        self._armature, self._scene = armature, scene

    def find_control_driving_shape_key(self, target: PropertyTarget) -> FaceTarget | None:
        """Return the control and the offset that give the shape key `target` the value 1, or None if there is none."""
        keys = get_shape_keys(bpy.data.objects[target.object_name])
        assert keys
        return self._trace_driver_chain_to_control(
            _Source(keys, target.data_path), target.rest, target.offset, _MAX_CHAIN_LENGTH
        )

    def _trace_driver_chain_to_control(
        self, source: _Source, rest: float, offset: float, depth: int
    ) -> FaceTarget | None:
        fcurve = _find_driver_fcurve(source)
        if not fcurve:
            return self._create_face_control_target(source, rest, offset)
        if not depth:
            return None
        assert fcurve.driver
        variables = list(fcurve.driver.variables)
        sources = [_get_driver_variable_source(variable) for variable in variables]
        with self._create_driver_evaluator(fcurve) as evaluate:
            solutions = _find_effective_driver_variables(evaluate, variables, sources, rest, offset)
        for index, solution in solutions:
            variable_source = sources[index]
            assert variable_source
            if target := self._trace_driver_chain_to_control(
                variable_source, solution.rest, solution.offset, depth - 1
            ):
                return target
        return None

    def _create_face_control_target(self, source: _Source, rest: float, offset: float) -> FaceTarget | None:
        owner, path = source
        bone, suffix = split_pose_bone_data_path(path)
        if channel := _BONE_CHANNEL.fullmatch(suffix):
            is_quaternion = channel[1] == "rotation_quaternion"
            axis = "xyz".index(channel[3]) if channel[3] else int(channel[2]) - is_quaternion
            if owner != self._armature or axis < 0:
                return None
            amount = 2 * math.asin(max(-1, min(offset, 1))) if is_quaternion else offset
            x, y, z = (amount * (index == axis) for index in range(3))
            return BoneTarget(bone, "location" if channel[1] == "location" else "rotation", (x, y, z))
        if isinstance(owner, Key) and owner.is_editable:
            user = next((obj for obj in bpy.data.objects if get_shape_keys(obj) == owner), None)
            return user and PropertyTarget(user.name, path, "", rest, offset)
        if isinstance(owner, Object) and owner.is_editable and path.endswith('"]'):
            return PropertyTarget("" if owner == self._armature else owner.name, path, "", rest, offset)
        return None

    @contextmanager
    def _create_driver_evaluator(self, fcurve: FCurve) -> Generator[Callable[[list[float]], float]]:
        """Yield a function from the values of the driver's variables to its result."""
        assert self._scene.collection and fcurve.driver
        inputs, output = bpy.data.objects.new("Probe Inputs", None), bpy.data.objects.new("Probe Output", None)
        try:
            output[_OUTPUT_NAME] = 0.0
            copy = compat.ensure_animation_data(output).drivers.from_existing(src_driver=fcurve)
            copy.data_path, copy.array_index = f'["{_OUTPUT_NAME}"]', 0
            assert copy.driver
            for index, variable in enumerate(copy.driver.variables):
                inputs[str(index)] = 0.0
                variable.type = "SINGLE_PROP"
                target = variable.targets[0]
                target.id_type, target.id, target.data_path = "OBJECT", inputs, f'["{index}"]'
            for obj in (inputs, output):
                self._scene.collection.objects.link(obj)
            view_layer = self._scene.view_layers[0]

            def evaluate(values: list[float]) -> float:
                assert copy.driver
                for index, value in enumerate(values):
                    inputs[str(index)] = float(value)
                copy.is_valid = copy.driver.is_valid = True  # a division by zero in one trial would disable the driver
                inputs.update_tag()
                view_layer.update()
                return output.evaluated_get(view_layer.depsgraph)[_OUTPUT_NAME]

            yield evaluate
        finally:
            bpy.data.batch_remove([inputs, output])


@contextmanager
def create_shape_key_driver_resolver(armature: Object) -> Generator[DriverResolver]:
    """A task must not yield inside this context, or the temporary scene would be in the file when the user saves."""
    scene = bpy.data.scenes.new("Probe")
    try:
        yield DriverResolver(armature, scene)
    finally:
        bpy.data.scenes.remove(scene)


def _find_driver_fcurve(source: _Source) -> FCurve | None:
    animation = getattr(source.owner, "animation_data", None)
    drivers: list[FCurve] = list(animation.drivers) if animation else []
    for fcurve in drivers:
        if not fcurve.mute and source.data_path in (fcurve.data_path, f"{fcurve.data_path}[{fcurve.array_index}]"):
            return fcurve
    return None


def _get_driver_variable_source(variable: DriverVariable) -> _Source | None:
    """Return None unless the variable reads one property, or one local location or rotation channel of a bone."""
    target = variable.targets[0]
    if not target.id:
        return None
    if variable.type == "SINGLE_PROP":
        keys_path = re.sub(r"^(data\.)?shape_keys\.", "", target.data_path)
        if keys_path == target.data_path:
            return _Source(target.id, target.data_path)
        keys = getattr(getattr(target.id, "data", target.id), "shape_keys", None)
        return keys and _Source(keys, keys_path)
    kind, _, axis = target.transform_type.partition("_")
    is_local = target.bone_target and target.transform_space != "WORLD_SPACE"
    if variable.type != "TRANSFORMS" or not is_local or kind == "SCALE" or axis == "W":
        return None
    is_quaternion = kind == "ROT" and target.rotation_mode == "QUATERNION"
    attribute = "location" if kind == "LOC" else "rotation_quaternion" if is_quaternion else "rotation_euler"
    index = "XYZ".index(axis) + is_quaternion
    return _Source(target.id, f'pose.bones["{escape_identifier(target.bone_target)}"].{attribute}[{index}]')


def _read_driver_input_rest_value(variable: DriverVariable, source: _Source | None) -> float:
    """Return the current value of a property, and the rest value of a transform channel."""
    if variable.type != "SINGLE_PROP":
        return float(variable.targets[0].transform_type.startswith("SCALE"))
    if not source or _BONE_CHANNEL.search(source.data_path):
        return 0.0
    try:
        value: Any = source.owner.path_resolve(source.data_path)
    except ValueError:
        return 0.0
    return float(value) if isinstance(value, int | float) else 0.0


def _read_custom_property_default(source: _Source) -> float:
    """Return the default of a custom property, and 0 for any other source."""
    owner_path, _, name = source.data_path.removesuffix('"]').rpartition('["')
    try:
        owner: Any = source.owner.path_resolve(owner_path) if owner_path else source.owner
        return float(owner.id_properties_ui(unescape_identifier(name)).as_dict()["default"])
    except (ValueError, KeyError, TypeError, AttributeError):
        return 0.0


def _find_effective_driver_variables(
    evaluate: Callable[[list[float]], float],
    variables: list[DriverVariable],
    sources: list[_Source | None],
    rest: float,
    offset: float,
) -> list[tuple[int, _Solution]]:
    """Return the variables that can change the driver's result from `rest` by `offset`, the most effective first."""
    idle_values = list(map(_read_driver_input_rest_value, variables, sources))
    solutions: list[tuple[int, _Solution]] = []
    for index, source in ((index, source) for index, source in enumerate(sources) if source):

        def evaluate_fraction(value: float, index: int = index) -> float:
            return (evaluate([*idle_values[:index], value, *idle_values[index + 1 :]]) - rest) / offset

        # A slider may be neutral in the middle of its range, or left posed by the user.
        candidates = (_read_custom_property_default(source), 0.0, idle_values[index], 1.0)
        start = min(candidates, key=lambda value: round(abs(evaluate_fraction(value)), 3))
        if (solution := _solve_driver_variable_offset(evaluate_fraction, start)).reach >= _MIN_REACH:
            solutions.append((index, solution))

    def rank_driver_variable_solution(item: tuple[int, _Solution]) -> tuple[float, bool, float]:
        """In a product of a slider and a gain, the slider is the one whose default turns the shape off."""
        source, solution = sources[item[0]], item[1]
        assert source
        return (
            -round(solution.reach, 2),
            solution.rest != _read_custom_property_default(source),
            round(abs(solution.offset), 3),
        )

    return sorted(solutions, key=rank_driver_variable_solution)


def _solve_driver_variable_offset(evaluate_fraction: Callable[[float], float], start: float) -> _Solution:
    """Find the smallest offset from `start` that raises the fraction by 1, or by as much as it can rise."""
    baseline = evaluate_fraction(start)
    reaches = [min(evaluate_fraction(start + offset) - baseline, 1) for offset in _TRIAL_OFFSETS]
    reach = max(reaches)
    if not reach > 0:
        return _Solution(0.0, start, 0.0)
    goal = reach * (1 - 1e-5)
    low, high = 0.0, next(offset for offset, value in zip(_TRIAL_OFFSETS, reaches, strict=True) if value >= goal)
    for _ in range(_BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        low, high = (low, middle) if evaluate_fraction(start + middle) - baseline >= goal else (middle, high)
    return _Solution(reach, start, high)
