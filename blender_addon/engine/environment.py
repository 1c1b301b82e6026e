"""The engine's managed Python environment, which uv builds on Blender's interpreter. Does not import bpy."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Generator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from ...core.errors import CospeechError
from ...engine.requirements import (
    REQUIRED_LIBRARIES,
    adapt_constraints_to_torch_backend,
    has_nvidia_driver,
    select_torch_backend,
)

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
BUNDLED_UV_PATH = PACKAGE_DIRECTORY / "bin" / ("uv.exe" if os.name == "nt" else "uv")

EnvironmentState = Literal["missing", "unfinished", "outdated", "ready"]
InstallProgress = Generator[tuple[str, float]]
"""Yields (stage, progress fraction) while it waits for a subprocess. Closing it cancels the installation."""

_COMPLETION_MARKER_PREFIX = "finished-"
_MAX_CAUSE_LENGTH = 400
_DELETION_TIME_SLICE_S = 0.04
_DLL_NOT_FOUND_EXIT_CODE = 0xC0000135
"""Windows ends a program with this status, and no output, if one of its libraries is missing."""
_VISUAL_CPP_REMEDY = "Install Microsoft's Visual C++ Redistributable (x64), which PyTorch needs"


@dataclass(frozen=True)
class PackageSource:
    """The PyTorch build to install, and where uv gets the packages."""

    torch_build: str = "auto"
    """`auto` matches the hardware, `cpu` ignores any GPU, and `general` is the package index's default build."""
    wheels_directory: Path | None = None
    """If set, install from these wheels without network access."""

    @property
    def uv_options(self) -> list[str]:
        """The options of `uv pip install` that select this source."""
        if self.wheels_directory:
            return ["--offline", "--no-index", "--find-links", self.wheels_directory.resolve().as_uri()]
        if self.torch_build == "general" or sys.platform == "darwin":  # macOS has only one build
            return []
        return ["--torch-backend", select_torch_backend() if self._has_cuda else "cpu"]

    @property
    def download_mb(self) -> int:
        """The approximate download size of all libraries."""
        return 3000 if self._has_cuda else 350

    @property
    def disk_mb(self) -> int:
        """The approximate installed size of all libraries."""
        return 6000 if self._has_cuda else 1400

    @property
    def _has_cuda(self) -> bool:
        if self.torch_build == "general":
            return sys.platform == "linux"
        return self.torch_build == "auto" and not self.wheels_directory and has_nvidia_driver()


@cache
def _hash_pinned_libraries_and_python() -> str:
    """Return a digest that changes with the pinned libraries, and with the path or version of Blender's Python."""
    constraints = (PACKAGE_DIRECTORY / "constraints.txt").read_bytes()
    return hashlib.sha256(constraints + os.fsencode(sys.executable) + sys.version.encode()).hexdigest()


def get_isolated_environment_variables() -> dict[str, str]:
    """Return this process's variables without those that would expose Blender's packages to another Python.

    Blender points SSL_CERT_FILE at its own certifi, which would hide the system's certificates from uv and the engine.
    """
    excluded_names = {"PYTHONHOME", "PYTHONPATH"}
    certificates_path = Path(os.environ.get("SSL_CERT_FILE", ""))
    if certificates_path.match("certifi/cacert.pem") and certificates_path.is_relative_to(sys.prefix):
        excluded_names.add("SSL_CERT_FILE")
    return {name: value for name, value in os.environ.items() if name not in excluded_names}


def _add_long_path_prefix(path: Path) -> Path:
    """On Windows, return a form of `path` below which files may exceed `MAX_PATH`."""
    if os.name != "nt":
        return path
    text = str(path.absolute())
    return Path("\\\\?\\" + (f"UNC{text[1:]}" if text.startswith("\\\\") else text))


def _delete_directory_in_steps(directory: Path, stage: str) -> InstallProgress:
    """Yield after each time slice, so that Blender stays responsive."""
    deadline_s = time.monotonic()
    for parent, directory_names, file_names in os.walk(directory := _add_long_path_prefix(directory), topdown=False):
        for path in (Path(parent, name) for name in (*file_names, *directory_names)):
            if path.is_dir() and not path.is_symlink():
                path.rmdir()
            else:
                path.unlink()
            if time.monotonic() >= deadline_s:
                yield stage, 0.0
                deadline_s = time.monotonic() + _DELETION_TIME_SLICE_S
    if directory.exists():
        directory.rmdir()


class ManagedEnvironment:
    """A virtual environment in `directory`, with its installer, download cache, log and downloaded models."""

    def __init__(self, directory: Path, previous_directory: Path | None = None) -> None:
        """`previous_directory` is where version 0.1.0 installed, if that is not `directory`."""
        self.directory, self._previous_directory = directory, previous_directory
        self.models_directory = directory / "models"
        self.venv_directory = directory / "python"
        self.log_path = directory / "setup.log"
        self.python_path = self.venv_directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        self._uv_path = directory / BUNDLED_UV_PATH.name
        self._cache_directory = directory / "downloads"
        self._completion_marker_path = (
            self.venv_directory / f"{_COMPLETION_MARKER_PREFIX}{_hash_pinned_libraries_and_python()[:16]}"
        )
        self._stage, self._progress_fraction = "", 0.0

    @property
    def state(self) -> EnvironmentState:
        """Read from disk on each access, so it is also correct after a crash."""
        if self._completion_marker_path.exists() and self.python_path.exists():
            return "ready"
        if self._list_install_completion_markers():
            return "outdated"
        if self.venv_directory.exists():
            return "unfinished"
        return "outdated" if self._previous_directory and (self._previous_directory / "python").exists() else "missing"

    def install_engine_venv(self, source: PackageSource, repair: bool = False) -> InstallProgress:
        """Build the environment, reusing the downloads of an interrupted attempt unless `repair` is set.

        Only the last step marks it ready. Raises CospeechError on any failure.
        """
        if not BUNDLED_UV_PATH.exists():
            raise CospeechError("This copy of the add-on has no installer. Install the zip built for this system.")
        if source.wheels_directory and not any(source.wheels_directory.glob("*.whl")):
            raise CospeechError(
                f"There are no wheels in {source.wheels_directory}. Correct the wheels folder, or clear it."
            )
        try:
            yield from self._run_venv_install_stages(source, repair)
        except OSError as error:
            raise CospeechError(f"Set-up cannot use {error.filename or self.directory}: {error.strerror}.") from error

    def remove_engine_venv(self) -> InstallProgress:
        """Delete all files in steps. The markers go first, so a partly deleted environment is never "ready"."""
        try:
            self._delete_install_completion_markers()
            for directory in filter(None, (self.directory, self._previous_directory)):
                yield from _delete_directory_in_steps(directory, "Removing the engine")
        except OSError as error:
            raise CospeechError(
                f"Cannot remove {error.filename}: {error.strerror}. Close other Blender instances, then try again."
            ) from error

    def _run_venv_install_stages(self, source: PackageSource, repair: bool) -> InstallProgress:
        self.directory.mkdir(parents=True, exist_ok=True)
        yield from self._replace_previous_directory()
        if self.state == "missing" and self._measure_free_disk_mb() < source.disk_mb:
            raise CospeechError(
                f"The engine needs {source.disk_mb / 1000:.1f} GB free on the disk of {self.directory}."
            )
        # An interrupted copy leaves packages that appear installed, so only a finished environment is updated in
        # place. The download cache is kept until an attempt succeeds.
        base_python = os.environ.get("COSPEECH_BASE_PYTHON") or sys.executable
        is_reusable = self.state == "outdated" and not repair and self._is_venv_based_on_interpreter(Path(base_python))
        self._stage, self._progress_fraction = "Preparing", 0.0
        self._delete_install_completion_markers()
        self.log_path.write_bytes(b"")
        shutil.copyfile(BUNDLED_UV_PATH, self._uv_path)  # Blender extracts it without execute permission
        self._uv_path.chmod(0o755)
        if repair:
            yield from self._run_installer_subprocess(self._uv_path, "cache", "clean")
        if not is_reusable:
            options = ("--no-project", "--clear", "--force", "--python", base_python)
            yield from self._run_installer_subprocess(self._uv_path, "venv", *options, self.venv_directory)
        try:
            yield from self._install_libraries(source, "Installing the libraries")
        except CospeechError:
            # Some networks reach a mirror of the package index, but not PyTorch's index.
            uses_torch_index = source.torch_build == "auto" and "--torch-backend" in source.uv_options
            if not uses_torch_index or "Resolved" in self._read_install_log():
                raise
            fallback_source = PackageSource("general")
            stage = f"PyTorch's server is unreachable: installing its general build ({fallback_source.download_mb} MB)"
            yield from self._install_libraries(fallback_source, stage)
        self._stage = "Checking the libraries"
        import_check = f"import {', '.join(REQUIRED_LIBRARIES)}; torch.ones(1).numpy()"
        yield from self._run_installer_subprocess(self.python_path, "-P", "-c", import_check)
        yield from self._run_installer_subprocess(self._uv_path, "cache", "clean")
        self._completion_marker_path.touch()

    def _replace_previous_directory(self) -> InstallProgress:
        """Keep only its models: a virtual environment cannot be moved."""
        if self._previous_directory:
            previous_models_directory = _add_long_path_prefix(self._previous_directory / self.models_directory.name)
            if previous_models_directory.exists() and not self.models_directory.exists():
                shutil.move(previous_models_directory, self.models_directory)
            yield from _delete_directory_in_steps(self._previous_directory, "Removing the previous engine")

    def _is_venv_based_on_interpreter(self, base_python: Path) -> bool:
        """Whether the environment's interpreter is in the directory of `base_python`, and has this minor version."""
        lines = (self.venv_directory / "pyvenv.cfg").read_text("utf-8").splitlines()
        config = {key: value for key, _, value in (line.partition(" = ") for line in lines)}
        is_same_version = config.get("version_info", "").split(".")[:2] == sys.version.split(".")[:2]
        return is_same_version and Path(config.get("home", "")) in (base_python.parent, base_python.resolve().parent)

    def _install_libraries(self, source: PackageSource, stage: str) -> InstallProgress:
        self._stage, initial_free_mb = stage, self._measure_free_disk_mb()
        constraints = (PACKAGE_DIRECTORY / "constraints.txt").read_text("utf-8")
        if "--torch-backend" in source.uv_options:
            constraints = adapt_constraints_to_torch_backend(constraints, source.uv_options[-1])
        (self.directory / "constraints.txt").write_text(constraints, "utf-8")
        # The second path is relative because uv splits the path of a constraints file at spaces.
        requirements = ("--requirements", PACKAGE_DIRECTORY / "pyproject.toml", "--constraints", "constraints.txt")
        options = ("--python", self.python_path, "--only-binary", ":all:", "--compile-bytecode", *source.uv_options)
        for _ in self._run_installer_subprocess(self._uv_path, "pip", "install", *requirements, *options):
            # uv reports no progress for torch, the largest download. It extracts while it downloads, so disk usage
            # gives an estimate.
            written_fraction = (initial_free_mb - self._measure_free_disk_mb()) / source.disk_mb
            self._progress_fraction = min(max(self._progress_fraction, written_fraction), 0.95)
            yield self._stage, self._progress_fraction

    def _run_installer_subprocess(self, *command: str | Path) -> InstallProgress:
        uv_variables = {
            "UV_CACHE_DIR": str(self._cache_directory),
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_SYSTEM_CERTS": "1",
            "NO_COLOR": "1",
        }
        with self.log_path.open("ab") as log_file:
            log_offset = log_file.tell()
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                cwd=self.directory,
                env=get_isolated_environment_variables() | uv_variables,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        try:
            while process.poll() is None:
                yield self._stage, self._progress_fraction
        finally:
            process.kill()
            process.wait()
        if process.returncode:
            lines = self._read_install_log(log_offset).strip().splitlines() or [f"exit code {process.returncode}"]
            cause = " ".join(line.strip() for line in lines if line.strip().startswith(("error:", "cause:")))
            is_missing_dll = re.search(r"DLL load failed|WinError 126|Visual C\+\+", "\n".join(lines))
            is_missing_dll = is_missing_dll or process.returncode == _DLL_NOT_FOUND_EXIT_CODE
            remedy = _VISUAL_CPP_REMEDY if is_missing_dll else "Check the connection and the disk"
            raise CospeechError(
                f"Set-up stopped: {(cause or lines[-1]).removeprefix('error: ')[:_MAX_CAUSE_LENGTH].rstrip('.')}. "
                f"{remedy}, then press 'Resume set-up'. The log is {self.log_path}"
            )

    def _read_install_log(self, byte_offset: int = 0) -> str:
        return self.log_path.read_bytes()[byte_offset:].decode(errors="replace")

    def _list_install_completion_markers(self) -> list[Path]:
        return list(self.venv_directory.glob(f"{_COMPLETION_MARKER_PREFIX}*"))

    def _delete_install_completion_markers(self) -> None:
        for path in self._list_install_completion_markers():
            path.unlink()

    def _measure_free_disk_mb(self) -> float:
        return shutil.disk_usage(self.directory).free / 1e6
