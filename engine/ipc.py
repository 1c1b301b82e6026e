"""The private directory through which Blender and the engine exchange messages.

Blender writes a request file there and sends its id on the engine's stdin. A line that short never fills the pipe, so
a busy engine does not block Blender.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

AVOID_GPU_VARIABLE = "COSPEECH_AVOID_GPU"
"""The environment variable that tells a new engine that its predecessor crashed while using the GPU."""


@dataclass(frozen=True)
class EngineStatus:
    """The heartbeat of a busy engine. Blender treats an engine whose status stops changing as hung."""

    request_id: int = 0
    stage: str = "Starting the engine"
    progress_fraction: float = 0.0
    uses_gpu: bool = False
    heartbeat_count: int = 0


@dataclass(frozen=True)
class EngineReply:
    """The return value of a request, or its error message. Only unexpected errors have a traceback."""

    value: Any = None
    error: str = ""
    traceback: str = ""


@dataclass(frozen=True)
class IpcDirectory:
    """The file names that the client and the engine agree on."""

    path: Path

    @property
    def status_path(self) -> Path:
        """The file that holds the latest `EngineStatus`."""
        return self.path / "status"

    @property
    def log_path(self) -> Path:
        """The file that receives the engine's console output."""
        return self.path / "engine.log"

    def get_ipc_request_file_path(self, request_id: int) -> Path:
        """Deleting this file cancels the request."""
        return self.path / f"{request_id}.request"

    def get_ipc_reply_file_path(self, request_id: int) -> Path:
        """This file appears atomically when the request has finished."""
        return self.path / f"{request_id}.reply"
