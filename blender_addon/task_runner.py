"""Runs long tasks, written as generators of short steps: blocking in a script, and modally in a window.

A task changes the scene only after its last `yield`, and cleans up in `finally`. Closing the generator therefore
cancels the task without side effects.
"""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import bpy
from bpy.types import Context, Event, OperatorProperties, Scene, Timer

from ..core.errors import CospeechError
from ..core.files import translate_disk_full_error
from ..core.types import Progress, ignore_progress
from . import compat, status
from .compat import OperatorResult

_TIMER_INTERVAL_S = 0.02
_BLOCKING_POLL_INTERVAL_S = 0.004
_TIME_SLICE_S = 0.04
"""How long consecutive steps may run before Blender redraws."""
_CANCELLED_MESSAGE = "Cancelled. Nothing was changed."


class TaskStep(NamedTuple):
    """The progress that a task reports each time it yields."""

    stage: str
    progress_fraction: float
    is_waiting: bool = False
    """The task waits for another process, so resuming it immediately would only spin."""
    is_background: bool = False
    """The task no longer refers to the scene and may take minutes, so undo and Esc do not cancel it."""


TaskResult = TypeVar("TaskResult")
SteppedTask = Generator[TaskStep, None, TaskResult]


def sample_callback_on_scene_frames(
    scene: Scene, frames: Sequence[int], read: Callable[[], TaskResult], stage: str
) -> SteppedTask[list[TaskResult]]:
    """Return the value of `read` on each of `frames`. The user's current frame is restored before every yield."""
    samples: list[TaskResult] = []
    while len(samples) < len(frames):
        user_frame, user_subframe = scene.frame_current, scene.frame_subframe
        deadline_s = time.perf_counter() + _TIME_SLICE_S
        while True:
            scene.frame_set(frames[len(samples)])
            samples.append(read())
            if len(samples) == len(frames) or time.perf_counter() > deadline_s:
                break
        scene.frame_set(user_frame, subframe=user_subframe)
        yield TaskStep(stage, len(samples) / len(frames))
    return samples


def _run_next_task_step(task: SteppedTask[object]) -> TaskStep:
    try:
        with translate_disk_full_error():
            return next(task)
    except ReferenceError as error:
        raise CospeechError("The character was deleted during the run. Nothing was changed.") from error


def run_task_to_completion(task: SteppedTask[TaskResult], progress: Progress = ignore_progress) -> TaskResult:
    """Block until `task` returns its result. An exception from `progress` cancels the task."""
    try:
        while True:
            step = _run_next_task_step(task)
            progress(step.stage, step.progress_fraction)
            if step.is_waiting:
                time.sleep(_BLOCKING_POLL_INTERVAL_S)
    except StopIteration as stop:
        return stop.value
    finally:
        task.close()


class ModalTask:
    """A task that runs in a window, with its latest step. At most one is active."""

    active: ClassVar["ModalTask | None"] = None

    def __init__(self, task: SteppedTask[object]) -> None:
        self.task = task
        self.step = TaskStep("Starting", 0.0)

    def run_task_steps_for_time_slice(self) -> None:
        """Run steps until one waits or the time slice ends. Raises StopIteration when the task has finished."""
        deadline_s = time.perf_counter() + _TIME_SLICE_S
        self.step = _run_next_task_step(self.task)
        while not self.step.is_waiting and time.perf_counter() < deadline_s:
            self.step = _run_next_task_step(self.task)


def start_modal_task(task: SteppedTask[object]) -> ModalTask:
    """Make `task` the active task, which undo, loading a file and `cancel_active_task` cancel."""
    ModalTask.active = ModalTask(task)
    return ModalTask.active


def get_active_task_step() -> TaskStep | None:
    """Return the latest step of the active task, or None if no task is active."""
    return ModalTask.active.step if ModalTask.active else None


def cancel_active_task(message: str = "") -> None:
    """Close the active task and show `message` in the panel. Does nothing if no task is active."""
    if modal_task := ModalTask.active:
        ModalTask.active = None
        modal_task.task.close()
        if message:
            status.set_status_notes(message)


class TaskOperator(bpy.types.Operator):
    """An operator that runs the task from `create_operator_task` as one undo step: modally if invoked, otherwise
    blocking."""

    bl_options = {"UNDO"}  # noqa: RUF012
    _modal_task: ModalTask
    _timer: Timer

    @property
    def arguments(self) -> OperatorProperties:
        """The operator's RNA properties, also those whose names `Operator` uses itself."""
        return self.properties

    def create_operator_task(self, context: Context) -> SteppedTask[object]:
        """Return the task to run. `context` is valid only until the task's first yield."""
        raise NotImplementedError

    def execute(self, context: Context) -> OperatorResult:
        try:
            if ModalTask.active:
                raise CospeechError("Other work is still running. Wait for it, or cancel it.")
            status.set_status_notes()
            if bpy.app.background or not self.options.is_invoke:
                run_task_to_completion(self.create_operator_task(context))
                return self._report_notes_and_finish_operator()
            task = self.create_operator_task(context)
            _run_next_task_step(task)  # the first step needs the context of the click
        except StopIteration:
            return self._report_notes_and_finish_operator()
        except CospeechError as error:
            return status.report_operator_error(self, str(error))
        window_manager = compat.get_context_window_manager(context)
        self._modal_task = start_modal_task(task)
        self._timer = window_manager.event_timer_add(_TIMER_INTERVAL_S, window=context.window)
        window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Context, event: Event) -> OperatorResult:
        modal_task = self._modal_task
        if (event.type == "ESC" and not modal_task.step.is_background) or ModalTask.active is not modal_task:
            self.cancel(context)
            return {"CANCELLED"}
        # Keys must not change during a transform, such as a rotation that the user has not confirmed yet.
        if event.type != "TIMER" or _is_transform_operator_running(context):
            return {"PASS_THROUGH"}
        previous_step, is_running = modal_task.step, False
        try:
            modal_task.run_task_steps_for_time_slice()
            is_running = True
        except StopIteration:
            return self._report_notes_and_finish_operator()
        except CospeechError as error:
            return status.report_operator_error(self, str(error))
        finally:
            if not is_running:
                cancel_active_task()
                self.cancel(context)
        if modal_task.step != previous_step:
            status.redraw_sidebars()
        return {"PASS_THROUGH"}

    def cancel(self, context: Context) -> None:
        if ModalTask.active is self._modal_task:
            cancel_active_task(_CANCELLED_MESSAGE)
        bpy.data.window_managers[0].event_timer_remove(self._timer)
        status.redraw_sidebars()

    def _report_notes_and_finish_operator(self) -> OperatorResult:
        for note in status.notes:
            self.report({"INFO"}, note)
        return {"FINISHED"}


def _is_transform_operator_running(context: Context) -> bool:
    operators = context.window.modal_operators if context.window else ()
    return any(operator.bl_idname.startswith("TRANSFORM_") for operator in operators)


class COSPEECH_OT_cancel(bpy.types.Operator):
    """Stop, and leave the scene unchanged"""

    bl_idname = "cospeech.cancel"
    bl_label = "Cancel"
    bl_options = {"INTERNAL"}  # noqa: RUF012

    def execute(self, context: Context) -> OperatorResult:
        cancel_active_task(_CANCELLED_MESSAGE)
        return {"FINISHED"}


@bpy.app.handlers.persistent
def _cancel_task_before_undo(*_: object) -> None:
    if (step := get_active_task_step()) and not step.is_background:
        cancel_active_task("Stopped by undo. Nothing was generated.")


@bpy.app.handlers.persistent
def _cancel_task_before_file_load(*_: object) -> None:
    cancel_active_task()
    status.set_status_notes()


_HANDLERS: tuple[tuple[list[Any], Callable[..., None]], ...] = (
    (bpy.app.handlers.undo_pre, _cancel_task_before_undo),
    (bpy.app.handlers.redo_pre, _cancel_task_before_undo),
    (bpy.app.handlers.load_pre, _cancel_task_before_file_load),
)


def register() -> None:
    """Add the Cancel operator, and the handlers that cancel the active task on undo, redo and load."""
    bpy.utils.register_class(COSPEECH_OT_cancel)
    for handlers, handler in _HANDLERS:
        handlers.append(handler)


def unregister() -> None:
    """Cancel the active task, and remove what `register` added."""
    cancel_active_task()
    for handlers, handler in _HANDLERS:
        handlers.remove(handler)
    bpy.utils.unregister_class(COSPEECH_OT_cancel)
