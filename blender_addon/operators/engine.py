"""Operators that install, check and remove the engine, and download its models."""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

import atexit
from dataclasses import dataclass
from typing import TYPE_CHECKING

import bpy
from bpy.props import BoolProperty, EnumProperty
from bpy.types import Context, Event

from ...core.errors import CospeechError
from ...core.models.registry import list_model_downloads
from .. import compat, preferences, status
from ..compat import OperatorResult
from ..engine import maintenance
from ..generation import warmup
from ..task_runner import SteppedTask, TaskOperator, TaskStep, run_task_to_completion

if TYPE_CHECKING:
    from ...engine.diagnostics import DiagnosticResult

_TIMER_INTERVAL_S = 0.1
_DOWNLOADS_BY_NAME = {download.name: download for download in list_model_downloads()}


@dataclass
class MaintenanceState:
    """The running maintenance task, if any, and the outcome of the previous one."""

    task: SteppedTask[None] | None = None
    step: TaskStep = TaskStep("", 0.0)  # noqa: RUF009
    error_message: str = ""
    diagnostic_results: "tuple[DiagnosticResult, ...]" = ()


maintenance_state = MaintenanceState()


@atexit.register
def cancel_engine_maintenance_task() -> None:
    """Close the running task, which also kills its installer process."""
    if maintenance_state.task:
        maintenance_state.task.close()
        maintenance_state.task = None


def _run_next_engine_maintenance_step() -> float | None:
    """Run one step. This is a timer, not a modal operator, so it survives closing the window or loading a file."""
    task, maintenance_state.task = maintenance_state.task, None
    try:
        if task:
            maintenance_state.step = next(task)
            maintenance_state.task = task
    except StopIteration:
        pass
    except CospeechError as error:
        maintenance_state.error_message = str(error)
    status.redraw_preferences()
    status.redraw_sidebars()
    return _TIMER_INTERVAL_S if maintenance_state.task else None


class _MaintenanceOperator(bpy.types.Operator):
    """Runs its task in the background when invoked, and blocks when executed from a script."""

    bl_options = {"INTERNAL"}  # noqa: RUF012

    def create_operator_task(self) -> SteppedTask[None]:
        raise NotImplementedError

    @classmethod
    def poll(cls, context: Context) -> bool:
        return not maintenance_state.task

    def invoke(self, context: Context, event: Event) -> OperatorResult:
        maintenance_state.task = self.create_operator_task()
        maintenance_state.error_message, maintenance_state.diagnostic_results = "", ()
        if not bpy.app.timers.is_registered(_run_next_engine_maintenance_step):
            bpy.app.timers.register(_run_next_engine_maintenance_step, persistent=True)
        return {"FINISHED"}

    def execute(self, context: Context) -> OperatorResult:
        try:
            run_task_to_completion(self.create_operator_task())
        except CospeechError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        return {"FINISHED"}


class COSPEECH_OT_set_up_engine(_MaintenanceOperator):
    """Install PyTorch and the word aligner in this add-on's own folder. Blender's packages are not changed"""

    bl_idname = "cospeech.set_up_engine"
    bl_label = "Set up engine"

    if TYPE_CHECKING:
        repair: bool
    else:
        repair: BoolProperty(name="Repair", description="Download and install everything again", options={"SKIP_SAVE"})

    def create_operator_task(self) -> SteppedTask[None]:
        return maintenance.set_up_engine(self.repair)


class COSPEECH_OT_check_engine(_MaintenanceOperator):
    """List the versions, the device and the model packs, with a remedy for each problem"""

    bl_idname = "cospeech.check_engine"
    bl_label = "Check"

    def create_operator_task(self) -> SteppedTask[None]:
        maintenance_state.diagnostic_results = yield from maintenance.diagnose_engine()


class COSPEECH_OT_download_models(_MaintenanceOperator):
    """Download the word aligner and the language models, if they are missing"""

    bl_idname = "cospeech.download_models"
    bl_label = "Download models"

    def create_operator_task(self) -> SteppedTask[None]:
        return maintenance.download_missing_models()


class COSPEECH_OT_remove_engine(_MaintenanceOperator):
    """Delete the engine and its downloads. Generated animation is kept"""

    bl_idname = "cospeech.remove_engine"
    bl_label = "Remove"

    def invoke(self, context: Context, event: Event) -> OperatorResult:
        window_manager = compat.get_context_window_manager(context)
        return window_manager.invoke_confirm(self, event, title="Remove the engine?", confirm_text="Remove")

    def create_operator_task(self) -> SteppedTask[None]:
        maintenance_state.diagnostic_results = ()
        return maintenance.remove_engine()


class COSPEECH_OT_cancel_set_up(bpy.types.Operator):
    """Stop. Finished downloads are kept for the next attempt"""

    bl_idname = "cospeech.cancel_set_up"
    bl_label = "Cancel"
    bl_options = {"INTERNAL"}  # noqa: RUF012

    def execute(self, context: Context) -> OperatorResult:
        cancel_engine_maintenance_task()
        return {"FINISHED"}


class COSPEECH_OT_download(TaskOperator):
    """Download this model from Hugging Face, once. None of your data is sent"""

    bl_idname = "cospeech.download"
    bl_label = "Download"
    bl_options = {"INTERNAL"}  # noqa: RUF012

    if TYPE_CHECKING:
        model: str
    else:
        model: EnumProperty(items=[(name, download.title, "") for name, download in _DOWNLOADS_BY_NAME.items()])

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Blender is offline. Allow online access in Preferences > System")
        return preferences.is_download_allowed()

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        from ...engine.requests import DownloadRequest
        from ..engine.client import submit_and_await_engine_reply

        yield from submit_and_await_engine_reply(DownloadRequest((_DOWNLOADS_BY_NAME[self.model],)), is_background=True)
        warmup.force_next_engine_warmup()


_register_classes, _unregister_classes = compat.create_registration_functions(
    (
        COSPEECH_OT_set_up_engine,
        COSPEECH_OT_check_engine,
        COSPEECH_OT_download_models,
        COSPEECH_OT_remove_engine,
        COSPEECH_OT_cancel_set_up,
        COSPEECH_OT_download,
    )
)


def register() -> None:
    """Add the operators. The engine itself starts on the first request."""
    _register_classes()


def unregister() -> None:
    """Cancel maintenance and warm-up, stop the engine, and remove the operators."""
    from ..engine import client

    cancel_engine_maintenance_task()
    warmup.cancel_engine_warmup()
    client.stop_engine()
    _unregister_classes()
