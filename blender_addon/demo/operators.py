"""The operator that adds the demo to the current scene."""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

import bpy
from bpy.types import Context

from .. import compat, status
from ..compat import OperatorResult


class COSPEECH_OT_add_demo_character(bpy.types.Operator):
    """Add a mannequin to try gestures on, with a line to say if the timeline has no sound"""

    bl_idname = "cospeech.add_demo_character"
    bl_label = "Add Demo Character"
    bl_options = {"REGISTER", "UNDO"}  # noqa: RUF012

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Switch to Object Mode first")
        return context.mode == "OBJECT"

    def execute(self, context: Context) -> OperatorResult:
        from .demo_scene import add_demo_character  # imports numpy

        add_demo_character(compat.get_context_scene(context))
        status.set_status_notes("Press Generate Gestures, then play the timeline.")
        return {"FINISHED"}


register, unregister = compat.create_registration_functions((COSPEECH_OT_add_demo_character,))
