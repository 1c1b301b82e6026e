"""The engine's request loop. It handles one request at a time and exits immediately when stdin closes."""

import faulthandler
import gc
import os
import shutil
import signal
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from ..core.errors import CospeechError
from ..core.files import translate_disk_full_error
from .ipc import EngineReply, EngineStatus, IpcDirectory
from .serialization import read_ipc_message_file, write_ipc_message_file

_HEARTBEAT_INTERVAL_S = 0.1
_BUSY_CPU_TIME_S, _BUSY_WINDOW_S = 0.05, 5.0
"""The engine is computing if it uses this much CPU time within the window. Windows counts it in ticks of 16 ms."""
_PROGRESS_TIMEOUT_S = 600
"""A computation that reports no progress for this long counts as an infinite loop, and heartbeats stop."""


class RequestCancelledError(Exception):
    """Raised by the progress callback after the client has deleted the request file."""


class EngineServer:
    """Executes the requests in an IPC directory and publishes their status."""

    def __init__(self, directory: IpcDirectory) -> None:
        self.directory = directory
        self.status = EngineStatus()
        self.last_progress_s = time.monotonic()

    def execute_request_and_write_reply(self, request_id: int) -> None:
        """Execute one request, write its reply and delete it. Any exception becomes the reply's error."""
        request_path, reply_path = (
            self.directory.get_ipc_request_file_path(request_id),
            self.directory.get_ipc_reply_file_path(request_id),
        )

        def report_progress(stage: str, progress_fraction: float) -> None:
            if not request_path.exists():
                raise RequestCancelledError
            self.status = EngineStatus(request_id, stage, float(progress_fraction))
            self.last_progress_s = time.monotonic()

        try:
            report_progress("Loading", 0)
            with translate_disk_full_error():
                write_ipc_message_file(
                    EngineReply(read_ipc_message_file(request_path).execute_request(report_progress)), reply_path
                )
        except RequestCancelledError:
            write_ipc_message_file(EngineReply(error="Cancelled."), reply_path)
        except CospeechError as error:
            write_ipc_message_file(EngineReply(error=str(error)), reply_path)
        except Exception as error:
            traceback.print_exc()
            reply = EngineReply(error=_describe_unexpected_error(error), traceback=traceback.format_exc())
            write_ipc_message_file(reply, reply_path)
        request_path.unlink(missing_ok=True)

    def write_engine_status_heartbeats(self) -> None:
        """Rewrite the status file while there is progress or CPU activity, such as importing torch. Never returns."""
        published_progress_s = window_start_s = window_cpu_time_s = 0.0
        for heartbeat_count in count():
            time.sleep(_HEARTBEAT_INTERVAL_S)
            cpu_time_s = time.process_time() - time.thread_time()  # Writing a heartbeat must not count as activity.
            is_computing = cpu_time_s - window_cpu_time_s > _BUSY_CPU_TIME_S
            if is_computing or time.monotonic() - window_start_s > _BUSY_WINDOW_S:
                window_start_s, window_cpu_time_s = time.monotonic(), cpu_time_s
            has_timed_out = time.monotonic() - published_progress_s >= _PROGRESS_TIMEOUT_S
            if published_progress_s != self.last_progress_s or (is_computing and not has_timed_out):
                published_progress_s = self.last_progress_s
                uses_gpu = getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)()
                status = replace(self.status, uses_gpu=uses_gpu, heartbeat_count=heartbeat_count)
                with suppress(OSError):  # Windows cannot replace the file while Blender reads it.
                    write_ipc_message_file(status, self.directory.status_path)


def _describe_unexpected_error(error: Exception) -> str:
    if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
        return "The engine ran out of memory. Close other programs, or generate the recording in parts."
    if isinstance(error, ImportError):
        return f"The engine's Python is incomplete: {error}. Repair the engine in the add-on's preferences."
    cause = traceback.format_exception_only(error)[0].splitlines()[0]
    return f"The engine failed with {cause.rstrip('.')}. The system console has the details."


def serve_engine_requests_from_stdin(ipc_path: Path) -> None:
    """Handle the request ids read from stdin, one per line. At end of input, delete `ipc_path` and exit."""
    faulthandler.enable()
    gc.set_threshold(200_000)  # Shortens the imports; see `cli.main.main`.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C in the terminal is meant for Blender.
    # torch caches kernels for each text length, which adds up to hundreds of MB.
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "64")
    # On Windows, loading a library blocks while another thread reads from descriptor 0.
    request_stream = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    request_ids: SimpleQueue[int] = SimpleQueue()
    server = EngineServer(IpcDirectory(ipc_path))

    def read_request_ids_from_stdin() -> None:
        for line in request_stream:
            request_ids.put(int(line))
        os.closerange(1, 3)  # Windows cannot delete the log while it is open.
        shutil.rmtree(ipc_path, ignore_errors=True)
        os._exit(0)

    Thread(target=read_request_ids_from_stdin, daemon=True).start()
    Thread(target=server.write_engine_status_heartbeats, daemon=True).start()
    while True:
        server.execute_request_and_write_reply(request_ids.get())
        gc.collect(0)  # A request leaves few reference cycles, but they keep its arrays alive.
