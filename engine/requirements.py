"""The engine's library and hardware requirements. This module imports none of those libraries."""

import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

REQUIRED_LIBRARIES = (
    "numpy", "scipy", "torch", "safetensors", "huggingface_hub", "transformers", "peft", "av", "pysubs2",
    "praatio", "charset_normalizer", "tqdm", "ttconv", "stopwordsiso",
)  # fmt: skip
CUDA_12_TORCH = "torch==2.14.1"
"""The last release with a CUDA 12.6 build, which cards before Turing and drivers before 580 need."""


@cache
def has_nvidia_driver() -> bool:
    """Detect the driver without loading CUDA or torch."""
    return bool(shutil.which("nvidia-smi")) or Path("/proc/driver/nvidia/version").exists()


@cache
def select_torch_backend() -> str:
    """Return uv's `--torch-backend` for this machine. With `cu126`, install `CUDA_12_TORCH`.

    `auto` matches the driver alone, so it would give a GTX 900 or 1000 card a build without kernels for it.
    """
    if not has_nvidia_driver():
        return "cpu"
    match = re.match(r"(\d+\.\d+), *(\d+)", _query_gpu_capability_and_driver())
    if not match:
        return "auto"
    capability, driver_version = float(match[1]), int(match[2])
    if capability < 5 or driver_version < 525:
        return "cpu"
    return "cu126" if capability < 7.5 or (driver_version < 580 and capability < 10) else "auto"


def adapt_constraints_to_torch_backend(constraints: str, backend: str) -> str:
    """Return the text of a constraints file, with a version of torch that has a build for `backend`."""
    return re.sub(r"(?m)^torch==.*", CUDA_12_TORCH, constraints) if backend == "cu126" else constraints


def _query_gpu_capability_and_driver() -> str:
    """Return a line such as "6.1, 566.36" with the compute capability and driver version, or "" on any failure."""
    command = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
        return subprocess.check_output(command, text=True, timeout=10, creationflags=flags)
    return ""
