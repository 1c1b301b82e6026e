"""The Face section of the Bone Mapping panel. It imports `rig.face`, which needs numpy, only when it draws."""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from __future__ import annotations

from typing import TYPE_CHECKING

from bpy.types import Context, UILayout

from ...core.errors import CospeechError
from .. import compat, properties
from ..operators.face import NO_SHAPE_LABEL
from .widgets import SidebarPanel, draw_wrapped_paragraph

if TYPE_CHECKING:
    from ..rig.face import FaceMapping

_CHANNEL_LABELS = {
    "viseme_PP": "P, B, M",
    "viseme_FF": "F, V",
    "viseme_TH": "Th",
    "viseme_DD": "T, D",
    "viseme_kk": "K, G",
    "viseme_CH": "Ch, Sh, J",
    "viseme_SS": "S, Z",
    "viseme_nn": "N, L",
    "viseme_RR": "R",
    "viseme_aa": "Ah",
    "viseme_E": "Eh",
    "viseme_I": "Ee",
    "viseme_O": "Oh",
    "viseme_U": "Oo, W",
    "eyeBlink": "Blink",
    "browUp": "Brows Up",
}
_LABEL_WIDTH_FRACTION = 0.3


class COSPEECH_PT_face(SidebarPanel):
    """The shape keys or bones that move the mouth, the eyes and the brows"""

    bl_label = "Face"
    bl_parent_id = "COSPEECH_PT_mapping"
    bl_options = {"DEFAULT_CLOSED"}  # noqa: RUF012

    def draw(self, context: Context) -> None:
        from ..rig.face import get_cached_face_channel_mapping
        from ..rig.face_shapes import list_meshes_with_unnamed_shape_keys

        layout, armature = self.layout, properties.get_active_armature(context)
        assert layout and armature
        try:
            mapping = get_cached_face_channel_mapping(armature)
        except CospeechError as error:
            draw_wrapped_paragraph(layout, str(error))
            return
        if list_meshes_with_unnamed_shape_keys(armature):
            draw_wrapped_paragraph(
                layout, "The shape keys lost their names on import. Choose the original file.", "INFO"
            )
            layout.operator("cospeech.restore_shape_key_names", icon="FILEBROWSER")
        summary = layout.column(align=True)
        for region, system in mapping.systems.items():
            split = summary.split(factor=_LABEL_WIDTH_FRACTION)
            split.label(text=region.title())
            split.label(text=system.name or "Not found")
        rows = layout.column(align=True)
        for channel in _CHANNEL_LABELS:
            _draw_face_channel_mapping_row(rows, mapping, channel, is_pose_mode=context.mode == "POSE")


def _draw_face_channel_mapping_row(layout: UILayout, mapping: FaceMapping, channel: str, is_pose_mode: bool) -> None:
    split = layout.split(factor=_LABEL_WIDTH_FRACTION)
    split.alert = channel in mapping.stale_channels
    split.label(text=_CHANNEL_LABELS[channel])
    row = split.row(align=True)
    text = _describe_face_channel_targets(mapping, channel)
    row.operator("cospeech.choose_face_shape", text=text, translate=False).channel = channel
    if is_pose_mode:
        row.operator("cospeech.assign_face_pose", text="", icon="EYEDROPPER").channel = channel
    if channel in mapping.assigned_channels | mapping.stale_channels:
        row.operator("cospeech.reset_face_channel", text="", icon="X").channel = channel


def _describe_face_channel_targets(mapping: FaceMapping, channel: str) -> str:
    """Return the channel's first target and the count of its others, or else in parentheses what approximates it."""
    from ...retarget.face.mapping import ASSIGNABLE_REGIONS, find_substitute_face_channels

    system = mapping.systems[ASSIGNABLE_REGIONS[channel]]

    def summarize_face_target_names(*channels: str) -> str:
        names = list(dict.fromkeys(target.name for name in channels for target in system.targets.get(name, ())))
        return f"{names[0]} +{len(names) - 1}" if len(names) > 1 else "".join(names)

    if channel in mapping.assigned_channels:
        return summarize_face_target_names(channel) or NO_SHAPE_LABEL
    if not channel.startswith("viseme"):
        return summarize_face_target_names(*(name for name in system.targets if "Down" not in name)) or NO_SHAPE_LABEL
    if not system.uses_visemes:
        return f"({system.name})"
    substitutes = summarize_face_target_names(*find_substitute_face_channels(system, channel))
    return summarize_face_target_names(channel) or (f"({substitutes})" if substitutes else NO_SHAPE_LABEL)


register, unregister = compat.create_registration_functions((COSPEECH_PT_face,))
