"""Mixins, property options and precondition checks that the operators share."""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from typing import Any, ClassVar, cast

from bpy.types import Context, Event, Object, Operator, Scene

from ...core.errors import CospeechError
from .. import compat, properties, status
from ..compat import OperatorResult
from ..engine.interpreter import get_engine_python
from ..sequencer.sound import explain_missing_sound

NO_CHARACTER_MESSAGE = "Select the character's armature first."
SKIP_SAVE_OPTIONS: set[Any] = {"SKIP_SAVE"}
HIDDEN_OPTIONS: set[Any] = {"SKIP_SAVE", "HIDDEN"}


def require_active_armature(context: Context) -> Object:
    """Return `properties.get_active_armature(context)`, or raise CospeechError if there is none."""
    if armature := properties.get_active_armature(context):
        return armature
    raise CospeechError(NO_CHARACTER_MESSAGE)


def explain_why_generation_is_disabled(context: Context, needs_sound: bool = True) -> str:
    """Return why a take cannot be generated, or an empty string if it can.

    A running task is not a reason: a button that is disabled under the pointer stays disabled until the pointer moves.
    """
    try:
        properties.require_editable_armature(require_active_armature(context))
        get_engine_python()
    except CospeechError as error:
        return str(error)
    return explain_missing_sound(compat.get_context_scene(context)) if needs_sound else ""


class PollMessageMixin:
    """Implements `poll`, and shows in the tooltip why the operator is disabled."""

    @classmethod
    def get_operator_disabled_reason(cls, context: Context) -> str:
        """Return why the operator cannot run, or an empty string if it can."""
        return explain_why_generation_is_disabled(context)

    @classmethod
    def poll(cls, context: Context | None) -> bool:
        assert context
        if message := cls.get_operator_disabled_reason(context):
            cast("type[Operator]", cls).poll_message_set(message.removesuffix("."))
        return not message


class CharacterEditOperator(PollMessageMixin, Operator):
    """Runs `apply_operator_edit_to_character` on the active armature as one undo step."""

    bl_options = {"UNDO"}  # noqa: RUF012

    @classmethod
    def get_operator_disabled_reason(cls, context: Context) -> str:
        return "" if properties.get_active_armature(context) else NO_CHARACTER_MESSAGE

    def apply_operator_edit_to_character(self, armature: Object, scene: Scene) -> None:
        """Apply the edit. A CospeechError is reported as the operator's error."""
        raise NotImplementedError

    def execute(self, context: Context) -> OperatorResult:
        status.set_status_notes()
        try:
            armature = require_active_armature(context)
            properties.require_editable_armature(armature)
            self.apply_operator_edit_to_character(armature, compat.get_context_scene(context))
        except CospeechError as error:
            return status.report_operator_error(self, str(error))
        for note in status.notes:
            self.report({"INFO"}, note)
        return {"FINISHED"}


class FileBrowserMixin:
    """Implements `invoke`, which opens the file browser unless the property `path_property_name` is set."""

    path_property_name: ClassVar[str]

    def invoke(self, context: Context | None, event: Event | None) -> OperatorResult:
        operator = cast("Operator", self)
        if operator.properties.is_property_set(self.path_property_name):
            return operator.execute(context)
        compat.get_context_window_manager(context).fileselect_add(operator)
        return {"RUNNING_MODAL"}
