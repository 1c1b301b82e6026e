"""The operators that run a task: generating, updating, importing and baking takes, and learning a style.

The implementations are imported on first use, since they import numpy.
"""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from typing import TYPE_CHECKING, Any

import bpy
from bpy import props
from bpy.types import Context, Event

from ...core.settings import SETTING_NAMES
from .. import compat, properties, status
from ..compat import OperatorResult
from ..engine import packs
from ..properties import get_armature_addon_properties
from ..task_runner import SteppedTask, TaskOperator
from .base import (
    HIDDEN_OPTIONS,
    SKIP_SAVE_OPTIONS,
    FileBrowserMixin,
    PollMessageMixin,
    explain_why_generation_is_disabled,
    require_active_armature,
)

if TYPE_CHECKING:
    from ..generation.generate import GenerationOutcome

_MAX_FRAME = 2**20


def _create_hidden_setting_properties() -> dict[str, Any]:
    return properties.create_rna_properties_for_settings(lambda _setting: {"options": HIDDEN_OPTIONS})


def _get_explicit_operator_arguments(operator: TaskOperator, names: tuple[str, ...] = SETTING_NAMES) -> dict[str, Any]:
    """Return those of `names` that the caller passed. The other settings come from the panel."""
    return {name: getattr(operator.arguments, name) for name in names if operator.arguments.is_property_set(name)}


def _show_status_notes_after_task(task: "SteppedTask[GenerationOutcome]") -> SteppedTask[None]:
    outcome = yield from task
    status.set_status_notes(*outcome.notes)


def _generate_take_with_unused_seed(context: Context, frames: tuple[int, int] | None) -> SteppedTask[None]:
    from ..animation.takes import find_unused_seed
    from ..generation.generate import generate_take_in_steps

    armature, scene = require_active_armature(context), compat.get_context_scene(context)
    seed = find_unused_seed(armature, get_armature_addon_properties(armature).seed)
    return _show_status_notes_after_task(generate_take_in_steps(armature, scene, frames, seed=seed))


class COSPEECH_OT_generate(PollMessageMixin, TaskOperator):
    """Generate a take in which the character gestures to the speech on the timeline"""

    bl_idname = "cospeech.generate"
    bl_label = "Generate Gestures"
    __annotations__ = _create_hidden_setting_properties() | {
        "frame_start": props.IntProperty(name="Start", description="Redo only from this frame", options=HIDDEN_OPTIONS),
        "frame_end": props.IntProperty(name="End", description="Redo only up to this frame", options=HIDDEN_OPTIONS),
    }

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        from ..generation.generate import generate_take_in_steps

        armature, scene = require_active_armature(context), compat.get_context_scene(context)
        bounds = _get_explicit_operator_arguments(self, ("frame_start", "frame_end"))
        frames = (bounds.get("frame_start", -_MAX_FRAME), bounds.get("frame_end", _MAX_FRAME)) if bounds else None
        overrides = _get_explicit_operator_arguments(self)
        return _show_status_notes_after_task(generate_take_in_steps(armature, scene, frames, **overrides))


class COSPEECH_OT_another_take(PollMessageMixin, TaskOperator):
    """Generate again with a new seed. The earlier takes stay in the list"""

    bl_idname = "cospeech.another_take"
    bl_label = "Another Take"

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        return _generate_take_with_unused_seed(context, None)


class COSPEECH_OT_redo_range(PollMessageMixin, TaskOperator):
    """Generate the preview range again with a new seed, continuing from the poses on both sides"""

    bl_idname = "cospeech.redo_range"
    bl_label = "Redo Range"

    @classmethod
    def get_operator_disabled_reason(cls, context: Context) -> str:
        if message := explain_why_generation_is_disabled(context):
            return message
        has_range = compat.get_context_scene(context).use_preview_range
        return "" if has_range else "Set a preview range first: press P in the timeline and drag."

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        scene = compat.get_context_scene(context)
        return _generate_take_with_unused_seed(context, (scene.frame_preview_start, scene.frame_preview_end))


class COSPEECH_OT_update_take(PollMessageMixin, TaskOperator):
    """Move the take's keys, with your edits, to where their speech is now, and generate only what is new"""

    bl_idname = "cospeech.update_take"
    bl_label = "Update Take"
    __annotations__ = _create_hidden_setting_properties()

    @classmethod
    def get_operator_disabled_reason(cls, context: Context) -> str:
        if message := explain_why_generation_is_disabled(context):
            return message
        return "" if properties.get_topmost_take(require_active_armature(context)) else "No take is playing."

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        from ..generation.update import update_take_in_steps

        armature, scene = require_active_armature(context), compat.get_context_scene(context)
        return _show_status_notes_after_task(
            update_take_in_steps(armature, scene, **_get_explicit_operator_arguments(self))
        )


class COSPEECH_OT_generate_dialogue(PollMessageMixin, TaskOperator):
    """Generate a new take for every character that has a Speech or a Speaker set. A silent character listens"""

    bl_idname = "cospeech.generate_dialogue"
    bl_label = "Generate All Characters"

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        from ..generation.generate import generate_dialogue_takes_in_steps

        return _show_status_notes_after_task(generate_dialogue_takes_in_steps(compat.get_context_scene(context)))


class COSPEECH_OT_import_motion(PollMessageMixin, FileBrowserMixin, TaskOperator):
    """Create a take from a motion file that `cospeech generate` wrote, starting at the scene's first frame"""

    bl_idname = "cospeech.import_motion"
    bl_label = "Import Motion"
    path_property_name = "filepath"
    __annotations__ = _create_hidden_setting_properties() | {
        "filepath": props.StringProperty(subtype="FILE_PATH", options=SKIP_SAVE_OPTIONS),
        "filter_glob": props.StringProperty(default="*.npz", options=HIDDEN_OPTIONS),
    }
    if TYPE_CHECKING:
        filepath: str

    @classmethod
    def get_operator_disabled_reason(cls, context: Context) -> str:
        return explain_why_generation_is_disabled(context, needs_sound=False)

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        from ..generation.generate import import_motion_as_take

        armature, scene = require_active_armature(context), compat.get_context_scene(context)
        path = bpy.path.abspath(self.filepath)
        return _show_status_notes_after_task(
            import_motion_as_take(armature, scene, path, **_get_explicit_operator_arguments(self))
        )


class COSPEECH_OT_bake(PollMessageMixin, TaskOperator):
    """Flatten the takes and the character's own animation into one new action, for export. The takes are kept"""

    bl_idname = "cospeech.bake"
    bl_label = "Bake to One Action"

    @classmethod
    def get_operator_disabled_reason(cls, context: Context) -> str:
        armature = properties.get_active_armature(context)
        is_playing = armature and any(take.is_playing for take in get_armature_addon_properties(armature).takes)
        return "" if is_playing else "No take is playing."

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        from ..animation.bake import bake_takes_to_action

        action = yield from bake_takes_to_action(require_active_armature(context), compat.get_context_scene(context))
        status.set_status_notes(f"'{action.name}' is now the active action. Click a take to go back to it.")


class COSPEECH_OT_learn_style(PollMessageMixin, TaskOperator):
    """Train a style on this animation and its speech. A minute or more works best, and training takes minutes"""

    bl_idname = "cospeech.learn_style"
    bl_label = "Learn Style from This Animation"
    __annotations__ = {
        "name": props.StringProperty(name="Style Name", description="Its name in the list", options=SKIP_SAVE_OPTIONS)
    }

    def invoke(self, context: Context, event: Event) -> OperatorResult:
        arguments: Any = self.arguments  # not `self.name`, which `Operator` defines too
        if arguments.name:
            return self.execute(context)
        arguments.name = require_active_armature(context).name
        return compat.get_context_window_manager(context).invoke_props_dialog(self, confirm_text="Learn")

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        from ..generation.style import learn_style_in_steps

        arguments: Any = self.arguments
        armature, scene = require_active_armature(context), compat.get_context_scene(context)
        model = yield from learn_style_in_steps(armature, scene, arguments.name)
        pack_directory = packs.get_user_model_pack_directory() / model
        status.set_status_notes(f"The model '{model}' has the new style. To share it, copy {pack_directory}")


register, unregister = compat.create_registration_functions(
    (
        COSPEECH_OT_generate,
        COSPEECH_OT_another_take,
        COSPEECH_OT_redo_range,
        COSPEECH_OT_update_take,
        COSPEECH_OT_generate_dialogue,
        COSPEECH_OT_import_motion,
        COSPEECH_OT_bake,
        COSPEECH_OT_learn_style,
    )
)
