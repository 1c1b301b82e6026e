"""The engine's client. It starts the process on demand, reuses it between requests, and replaces it when it fails.

This module imports numpy, so modules that load when the add-on is enabled import it inside functions.
"""

# Evaluating `PendingRequest[...]` would put the class in the cache of `typing`, which can make bpy 4.5 hang at exit.
from __future__ import annotations

import atexit
import errno
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Generic, TypeVar

from ...core.errors import CospeechError
from ...core.types import Progress, ignore_progress
from ...engine import serialization
from ...engine.ipc import AVOID_GPU_VARIABLE, EngineReply, EngineStatus, IpcDirectory
from ...engine.jobs import Voice
from ...engine.requests import EngineRequest, WarmupRequest
from ..task_runner import SteppedTask, TaskStep
from . import interpreter

HEARTBEAT_TIMEOUT_S = 60.0
"""An engine whose status does not change for this long is considered hung."""
CANCELLATION_TIMEOUT_S = 10.0
"""An engine that still runs a request this long after its cancellation is replaced, so that later requests proceed."""

_LAUNCHER_PATH = Path(__file__).parents[2] / "engine" / "launcher.py"
_POLL_INTERVAL_S = 0.005
_EXIT_TIMEOUT_S = 5.0
_RESTART_VARIABLE_PREFIXES = ("COSPEECH_", "HF_", "CUDA_", "PYTHON")
"""A change to an environment variable with one of these prefixes restarts the engine."""
_CANCELLATION_TIMEOUT_MESSAGE = "A cancelled request did not stop."

_ReplyValue = TypeVar("_ReplyValue")


def _build_engine_reuse_key(python_path: Path, variables: dict[str, str]) -> tuple[Path, dict[str, str]]:
    """Return the launch parameters that must be equal for a running engine to be reused."""
    return python_path, {
        name: value for name, value in variables.items() if name.startswith(_RESTART_VARIABLE_PREFIXES)
    }


class _EngineProcess:
    """One engine subprocess, its IPC directory and its health."""

    def __init__(self, python_path: Path, variables: dict[str, str], avoid_gpu: bool) -> None:
        self.launch_key = _build_engine_reuse_key(python_path, variables)
        self.ipc_directory = IpcDirectory(Path(tempfile.mkdtemp(prefix="cospeech-")))
        self.status = EngineStatus()
        self.failure_message = ""
        self.has_failed_on_gpu = False
        self.heartbeat_age_s = 0.0
        self.cancellation_times_s: dict[int, float] = {}
        self._last_check_time_s = time.monotonic()
        self._request_ids = count(1)
        with self.ipc_directory.log_path.open("wb") as log_file:
            self.process = subprocess.Popen(
                [python_path, "-P", "-u", _LAUNCHER_PATH, self.ipc_directory.path],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                bufsize=0,
                cwd=_LAUNCHER_PATH.anchor,  # Windows would lock Blender's working directory
                env=variables | ({AVOID_GPU_VARIABLE: "1"} if avoid_gpu else {}),
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )

    def send_request_to_engine_process(self, request: object) -> int:
        """Write the request file, notify the engine on stdin, and return the request's id."""
        request_id = next(self._request_ids)
        serialization.write_ipc_message_file(request, self.ipc_directory.get_ipc_request_file_path(request_id))
        with suppress(OSError):  # the process has just exited, which `check_engine_process_health` reports
            assert self.process.stdin
            self.process.stdin.write(b"%d\n" % request_id)
        return request_id

    def check_engine_process_health(self) -> None:
        """Read the status file. Set `failure_message` if the process exited, hung or ignored a cancellation."""
        if self.failure_message:
            return
        now_s, previous_status = time.monotonic(), self.status
        with suppress(OSError):
            self.status = serialization.read_ipc_message_file(self.ipc_directory.status_path)
        # A long interval between checks means that Blender was busy or the system was suspended, so it counts as 1 s.
        elapsed_s = min(now_s - self._last_check_time_s, 1)
        self.heartbeat_age_s = self.heartbeat_age_s + elapsed_s if self.status == previous_status else 0.0
        self._last_check_time_s = now_s
        request_id = self.status.request_id
        is_cancellation_overdue = (
            now_s - self.cancellation_times_s.get(request_id, now_s) > CANCELLATION_TIMEOUT_S
            and not self.ipc_directory.get_ipc_reply_file_path(request_id).exists()
        )
        if (exit_code := self.process.poll()) is not None:
            last_log_line = self.ipc_directory.log_path.read_text(errors="replace").strip().rpartition("\n")[2]
            is_python_error = exit_code in (1, 2) and last_log_line
            cause = last_log_line if is_python_error else f"exit code {exit_code}, possibly out of memory"
            self._record_engine_failure(f"The engine stopped unexpectedly ({cause}).")
        elif is_cancellation_overdue:
            self.kill_engine_process(_CANCELLATION_TIMEOUT_MESSAGE)
        elif self.heartbeat_age_s > HEARTBEAT_TIMEOUT_S:
            self._record_engine_failure("The engine stopped responding and was shut down.")

    def kill_engine_process(self, failure_message: str) -> None:
        """Kill and reap the process, once. Its pending requests fail with `failure_message`."""
        if not self.failure_message:
            self.failure_message = failure_message
            self.process.kill()
            self.process.communicate()

    def delete_ipc_directory(self) -> None:
        """Delete the directory of a killed engine, waiting up to `_EXIT_TIMEOUT_S` for its log to be closed.

        On Windows, a virtual environment's python.exe is a launcher, whose child process exits after it.
        """
        deadline_s = time.monotonic() + _EXIT_TIMEOUT_S
        while self.ipc_directory.path.exists() and time.monotonic() < deadline_s:
            try:
                shutil.rmtree(self.ipc_directory.path)
            except OSError:
                time.sleep(_POLL_INTERVAL_S)

    def _record_engine_failure(self, cause: str) -> None:
        self.has_failed_on_gpu = self.status.uses_gpu
        remedy = "Try again: it will use the CPU." if self.has_failed_on_gpu else "Try again: it will restart."
        self.kill_engine_process(f"{cause} Nothing was changed. {remedy} Its log is {self.ipc_directory.log_path}")


_engines: list[_EngineProcess] = []
"""The last entry is in use. Earlier entries failed, and their logs are kept until Blender exits."""


class PendingRequest(Generic[_ReplyValue]):
    """A submitted request. `poll_engine_reply` updates `stage` and `progress_fraction`."""

    def __init__(self, request: EngineRequest[_ReplyValue]) -> None:
        self._request = request
        self._engine, self._request_id = _send_request_restarting_engine(request)
        self._reply: EngineReply | None = None
        self.stage, self.progress_fraction = EngineStatus.stage, 0.0

    def poll_engine_reply(self) -> bool:
        """Return whether the request has succeeded, failed or been cancelled. Fast enough to call from a timer."""
        if self._reply:
            return True
        engine = self._engine
        reply_path = engine.ipc_directory.get_ipc_reply_file_path(self._request_id)
        if reply_path.exists():
            self._reply = serialization.read_ipc_message_file(reply_path)
            reply_path.unlink()
            return True
        engine.check_engine_process_health()
        if engine.failure_message == _CANCELLATION_TIMEOUT_MESSAGE:
            self._engine, self._request_id = _send_request_restarting_engine(self._request)
        elif engine.failure_message:
            self._reply = EngineReply(error=engine.failure_message)
        elif engine.ipc_directory.get_ipc_request_file_path(engine.status.request_id).exists():
            # The status describes this request, or one that precedes it in the queue.
            self.stage, self.progress_fraction = engine.status.stage, engine.status.progress_fraction
        return self._reply is not None

    def get_result(self) -> _ReplyValue:
        """Return the reply's value, or print the engine's traceback and raise its error as CospeechError."""
        assert self._reply, "call get_result() only after poll_engine_reply() returns True"
        if self._reply.error:
            print(self._reply.traceback, end="", file=sys.stderr)
            raise CospeechError(self._reply.error)
        return self._reply.value

    def wait_for_engine_result(self, progress: Progress = ignore_progress) -> _ReplyValue:
        """Block until the reply arrives. An exception from `progress` cancels the request."""
        try:
            while not self.poll_engine_reply():
                progress(self.stage, self.progress_fraction)
                time.sleep(_POLL_INTERVAL_S)
        finally:
            self.cancel_engine_request()
        return self.get_result()

    def cancel_engine_request(self) -> None:
        """Make the engine abandon the request after its current chunk. The process and its models stay loaded."""
        if not self._reply:
            self._reply = EngineReply(error="Cancelled.")
            self._engine.cancellation_times_s[self._request_id] = time.monotonic()
            with suppress(OSError):  # already answered or, on Windows, open for reading
                self._engine.ipc_directory.get_ipc_request_file_path(self._request_id).unlink()


def submit_engine_request(request: EngineRequest[_ReplyValue]) -> PendingRequest[_ReplyValue]:
    """Queue `request` and return immediately, even if the engine is starting or busy."""
    return PendingRequest(request)


def submit_and_await_engine_reply(
    request: EngineRequest[_ReplyValue], is_background: bool = False
) -> SteppedTask[_ReplyValue]:
    """Submit `request` and yield its progress until the reply arrives. Closing the task cancels the request."""
    pending_request = submit_engine_request(request)
    try:
        while not pending_request.poll_engine_reply():
            yield TaskStep(
                pending_request.stage, pending_request.progress_fraction, is_waiting=True, is_background=is_background
            )
    finally:
        pending_request.cancel_engine_request()
    return pending_request.get_result()


def _send_request_restarting_engine(request: object) -> tuple[_EngineProcess, int]:
    """Send `request`, first starting an engine if there is none, the last one failed, or the preferences changed."""
    python_path, variables = interpreter.get_engine_python(), interpreter.build_engine_environment_variables()
    if _engines and _engines[-1].launch_key != _build_engine_reuse_key(python_path, variables):
        stop_engine()
    try:
        if _engines:
            _engines[-1].heartbeat_age_s = 0.0  # an idle engine writes no heartbeats
            _engines[-1].check_engine_process_health()
        if not _engines or _engines[-1].failure_message:
            avoid_gpu = any(engine.has_failed_on_gpu for engine in _engines)
            _engines.append(_EngineProcess(python_path, variables, avoid_gpu))
        return _engines[-1], _engines[-1].send_request_to_engine_process(request)
    except OSError as error:
        # Windows' own text for this error has an unfilled "%1" in place of the path.
        is_not_executable = error.errno == errno.ENOEXEC or "%1" in str(error.strerror)
        cause = "the file is not a Python interpreter" if is_not_executable else error.strerror
        raise CospeechError(
            f"Cannot start the engine: {cause} ({error.filename or python_path}). Check the add-on's preferences."
        ) from error


def warm_up_engine(model: str, device: str = "auto", voice: Voice | None = None) -> None:
    """Preload `model` and align `voice` without waiting. Errors are ignored: a later request reports them."""
    with suppress(CospeechError):
        submit_engine_request(WarmupRequest(model, device, voice))


def get_engine_process_id() -> int:
    """Return the pid of the most recent engine, or 0 if none was started."""
    return _engines[-1].process.pid if _engines else 0


@atexit.register
def stop_engine() -> None:
    """Kill the engine, and delete the IPC directories and logs of all engines started so far."""
    while _engines:
        engine = _engines.pop()
        engine.kill_engine_process("The engine was stopped.")
        engine.delete_ipc_directory()
