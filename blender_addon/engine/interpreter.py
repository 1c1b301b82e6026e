"""Selects the engine's Python interpreter, environment variables and package source from the preferences."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import bpy

from ...core.downloads import MODELS_DIRECTORY_VARIABLE
from ...core.errors import CospeechError
from .. import preferences
from .environment import ManagedEnvironment, PackageSource, get_isolated_environment_variables
from .location import select_windows_engine_directory

SETUP_BUTTON_LABELS = {"missing": "Set up engine", "unfinished": "Resume set-up", "outdated": "Update engine"}
"""The set-up button's label for each `EnvironmentState` other than "ready"."""


def get_engine_python() -> Path:
    """Return the external interpreter, or else the managed one. Raises CospeechError if neither is ready."""
    if external_python := find_external_python():
        return external_python
    environment = get_managed_engine_venv()
    if (state := environment.state) != "ready":
        raise CospeechError(
            f"The engine is not ready. Press '{SETUP_BUTTON_LABELS[state]}' in the Gestures tab, or run "
            "`blender -b --online-mode --command cospeech setup`."
        )
    return environment.python_path


def find_external_python() -> Path | None:
    """Return the interpreter that replaces the managed environment, if any.

    That is the `python` preference (an executable or a virtual environment), or else the interpreter that imported
    Blender as a module. Raises CospeechError if the preference does not point to an interpreter.
    """
    if configured_path := preferences.get_path_preference("python"):
        for path in (configured_path, configured_path / "bin/python", configured_path / "Scripts/python.exe"):
            if path.is_file():
                return path
        variable = preferences.ENVIRONMENT_VARIABLES["python"]
        raise CospeechError(f"There is no Python at {configured_path}. Correct 'Own Python' or {variable}.")
    is_module_with_torch = not bpy.app.binary_path and find_spec("torch")
    return Path(sys.executable) if is_module_with_torch or not preferences.is_installed_as_extension() else None


def build_engine_environment_variables() -> dict[str, str]:
    """Return this process's variables, plus the model and cache directories and the offline flag."""
    variables = get_isolated_environment_variables() if bpy.app.binary_path else dict(os.environ)
    if models_directory := preferences.get_path_preference("models"):
        variables[MODELS_DIRECTORY_VARIABLE] = str(models_directory)
    if not preferences.is_download_allowed():
        variables["HF_HUB_OFFLINE"] = "1"
    if preferences.is_installed_as_extension():
        environment = get_managed_engine_venv()
        variables.setdefault("COSPEECH_CACHE", str(environment.directory / "cache"))
        if not preferences.get_path_preference("python"):
            variables.setdefault("HF_HOME", str(environment.models_directory))
    return variables


def get_python_package_install_source() -> PackageSource:
    """Return the source that the preferences select. Raises CospeechError for an unknown PyTorch build."""
    return PackageSource(preferences.get_torch_build_preference(), preferences.get_path_preference("wheels"))


@cache
def get_managed_engine_venv() -> ManagedEnvironment:
    """Return the environment, which may not be installed yet. It is in the extension's user directory if it fits."""
    default_directory = Path(bpy.utils.extension_path_user(preferences.ADDON_ID), "engine")
    if os.name != "nt":
        return ManagedEnvironment(default_directory)
    local_data_directory = Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local")
    directory = select_windows_engine_directory(default_directory, local_data_directory)
    return ManagedEnvironment(directory, None if directory == default_directory else default_directory)
