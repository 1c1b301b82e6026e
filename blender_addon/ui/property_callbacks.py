"""Registers `Object.cospeech` with the callbacks that connect it to the takes and the sequencer.

It also registers the handler that follows the user's edits to a take's keys. `animation` is imported on first use,
since it imports numpy.
"""

from typing import Any

import bpy
from bpy.types import Depsgraph, Object, Scene

from ...core.errors import CospeechError
from .. import compat, status
from ..properties import (
    PropertyCallbacks,
    TakeProperties,
    get_armature_addon_properties,
    register_properties,
    unregister_properties,
)

_RETRY_INTERVAL_S = 0.2
_KEY_EDITING_OPERATOR_PREFIXES = ("TRANSFORM_", "GRAPH_", "ACTION_", "NLA_", "POSE_", "POSELIB_")
"""While modal, these operators hold pointers to keys."""


def _set_take_influence(armature: Object, influence: float) -> None:
    from ..animation import takes

    try:
        takes.set_active_take_influence(armature, influence)
    except CospeechError as error:
        status.set_status_error(str(error))


def _activate_take(armature: Object, scene: Scene, take: TakeProperties) -> None:
    from ..animation import takes

    try:
        status.set_status_notes(*takes.activate_take(armature, scene, take))
    except CospeechError as error:
        status.set_status_error(str(error))


def _rebuild_nla_for_edited_takes(scene: Scene) -> None:
    armatures = [obj for obj in scene.objects if obj.type == "ARMATURE" and get_armature_addon_properties(obj).format]
    if armatures:
        from ..animation import live_updates

        for armature in armatures:
            live_updates.rebuild_nla_after_keyframe_edits(armature, scene)


def _rebuild_edited_nla_when_idle() -> float | None:
    operators = [
        operator for window in compat.get_context_window_manager().windows for operator in window.modal_operators
    ]
    is_editing = any(operator.bl_idname.startswith(_KEY_EDITING_OPERATOR_PREFIXES) for operator in operators)
    if is_editing or bpy.app.is_job_running("RENDER"):
        return _RETRY_INTERVAL_S
    _rebuild_nla_for_edited_takes(compat.get_context_scene())
    return None


@bpy.app.handlers.persistent
def _handle_depsgraph_update(_scene: Scene, depsgraph: Depsgraph) -> None:
    if depsgraph.id_type_updated("ACTION") and not bpy.app.timers.is_registered(_rebuild_edited_nla_when_idle):
        bpy.app.timers.register(_rebuild_edited_nla_when_idle)


@bpy.app.handlers.persistent
def _rebuild_edited_nla_on_frame_change(scene: Scene, *_: object) -> None:
    if scene == bpy.context.scene:  # not the temporary scene in which a copy of the armature is probed
        _rebuild_nla_for_edited_takes(scene)


# Timers do not run in background mode.
_HANDLER: tuple[list[Any], Any] = (
    (bpy.app.handlers.frame_change_pre, _rebuild_edited_nla_on_frame_change)
    if bpy.app.background
    else (bpy.app.handlers.depsgraph_update_post, _handle_depsgraph_update)
)


def _list_search_suggestions(setting: str, scene: Scene) -> list[str]:
    from ..sequencer import sound, subtitles

    providers = {
        "sound": sound.list_sound_channel_and_strip_names,
        "text": subtitles.list_transcript_source_choices,
        "speaker": subtitles.list_speaker_names,
    }
    return providers[setting](scene)


def register() -> None:
    """Add `Object.cospeech`, which the operators and panels need."""
    register_properties(PropertyCallbacks(_set_take_influence, _activate_take, _list_search_suggestions))
    _HANDLER[0].append(_HANDLER[1])


def unregister() -> None:
    """Remove what `register` added."""
    _HANDLER[0].remove(_HANDLER[1])
    if bpy.app.timers.is_registered(_rebuild_edited_nla_when_idle):
        bpy.app.timers.unregister(_rebuild_edited_nla_when_idle)
    unregister_properties()
