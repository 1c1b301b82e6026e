"""Chooses one system for each region of a face, applies the user's assignments, and builds the `FaceRig`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...core.face import VISEME_CHANNELS
from .bones import FaceBones
from .face_rig import FaceControl, FaceRig, FaceTarget, PropertyTarget, TargetTable
from .shapes import match_shape_keys_to_known_set
from .tables import REGIONS, get_face_channel_mix_weights, load_face_toml_table

ASSIGNABLE_REGIONS = dict.fromkeys(VISEME_CHANNELS[1:], "mouth") | {"eyeBlink": "blink", "browUp": "brows"}
"""The region of each channel or mix to which the user can assign a shape key or a pose."""
ASSIGNED_SYSTEM = "Assigned"


@dataclass(frozen=True)
class FaceSystem:
    """The shapes or bones that animate one region. The default is a region that the character lacks."""

    name: str = ""
    targets: TargetTable = field(default_factory=TargetTable)
    uses_visemes: bool = True
    """Whether the mouth has a shape for each sound, as opposed to ARKit's muscle shapes or bones."""


def choose_face_shape_keys_or_bones(
    shapes: Sequence[PropertyTarget],
    bones: FaceBones,
    skinned_bones: Collection[str],
    moves_jaw: Callable[[Sequence[FaceTarget]], bool],
) -> dict[str, FaceSystem]:
    """Return the system of each region: shapes before bones, except for eye bones that are in `skinned_bones`.

    `moves_jaw` returns whether the given shapes lower the chin without the jaw bone.
    """
    systems: dict[str, FaceSystem] = {}
    for region in REGIONS:
        match, bone_targets = (
            match_shape_keys_to_known_set(region, shapes),
            bones.build_face_region_bone_offsets(region),
        )
        # In some sets the gaze shapes move only the lids, and a bone gives the exact angle.
        prefers_bones = region == "gaze" and any(eye in skinned_bones for eye in bones.roles["eye"])
        if bone_targets and (not match or match.is_last_resort or prefers_bones):
            systems[region] = FaceSystem(bones.family_name, bone_targets, uses_visemes=False)
        elif match:
            open_shapes = match.targets.get("viseme_aa") or match.targets.get("vowelOpen", ())
            jaw_targets = (
                bones.build_face_role_bone_offsets("jaw") if match.needs_jaw_bone and not moves_jaw(open_shapes) else {}
            )
            systems[region] = FaceSystem(match.name, match.targets | jaw_targets, "viseme_aa" in match.targets)
        else:
            systems[region] = FaceSystem()
    return systems


def apply_face_channel_assignments(systems: dict[str, FaceSystem], assignments: TargetTable) -> dict[str, FaceSystem]:
    """Replace the targets of each assigned viseme. An assigned blink or brow raise replaces its whole region."""
    systems = dict(systems)
    for channel, targets in assignments.items():
        region = ASSIGNABLE_REGIONS[channel]
        system = systems[region] if region == "mouth" else FaceSystem()
        systems[region] = replace(
            system, name=system.name or ASSIGNED_SYSTEM, targets=system.targets | {channel: targets}
        )
    return systems


def find_substitute_face_channels(system: FaceSystem, channel: str) -> dict[str, float]:
    """Return the weights of the channels of `system` that approximate `channel`. Empty if it needs or has none."""
    if any(channel in get_face_channel_mix_weights(name) for name in system.targets):
        return {}
    if channel in VISEME_CHANNELS and not system.uses_visemes:
        return {}
    alternatives: list[dict[str, float]] = load_face_toml_table("motions")["substitutes"].get(channel, [])
    return next((weights for weights in alternatives if all(map(system.targets.get, weights))), {})


def build_face_rig(
    systems: dict[str, FaceSystem],
    assignments: TargetTable,
    resolve_driver: Callable[[PropertyTarget], FaceTarget | None],
) -> FaceRig | None:
    """Return None for a character without a face. `resolve_driver` returns the control of a driven shape, if any."""
    assigned_visemes = tuple(channel for channel in assignments if channel in VISEME_CHANNELS)
    weights: dict[FaceTarget, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for system in apply_face_channel_assignments(systems, assignments).values():
        for name, targets in system.targets.items():
            name_weights = _collect_face_channel_source_weights(system, name, assigned_visemes)
            for target in targets:
                for channel, weight in name_weights.items():
                    weights[target][channel] += weight
    controls: list[FaceControl] = []
    shape_controls: dict[Hashable, list[FaceControl]] = defaultdict(list)
    for target, target_weights in weights.items():
        if not isinstance(target, PropertyTarget):
            controls.append(FaceControl(target, dict(target_weights)))
        elif source := resolve_driver(target) if target.is_driven else target:
            shape_controls[_get_face_target_direction_key(source)].append(FaceControl(source, dict(target_weights)))
    # Shapes that one control drives together, such as both lids, or the head and the teeth, must not add up.
    for group in shape_controls.values():
        for control in group:
            mean_weights = {channel: weight / len(group) for channel, weight in control.weights.items()}
            controls.append(replace(control, weights=mean_weights))
    return FaceRig(tuple(controls), assigned_visemes) if controls else None


def _collect_face_channel_source_weights(
    system: FaceSystem, name: str, assigned_visemes: Collection[str]
) -> dict[str, float]:
    """Return the channels that move the targets of `name`: its own, and those for which it substitutes."""
    own_weights = get_face_channel_mix_weights(name).items()
    weights = {channel: weight for channel, weight in own_weights if channel == name or channel not in assigned_visemes}
    for channel in load_face_toml_table("motions")["substitutes"]:
        if weight := find_substitute_face_channels(system, channel).get(name):
            weights[channel] = weight
    return weights


def _get_face_target_direction_key(target: FaceTarget) -> Hashable:
    if isinstance(target, PropertyTarget):
        return target.object_name, target.data_path, target.offset > 0
    return target.name, target.kind, *np.sign(target.offset).tolist()
