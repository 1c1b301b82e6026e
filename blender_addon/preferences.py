"""The add-on's preferences. They come from the user's preferences or the environment, never from a .blend."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import bpy
from bpy.props import EnumProperty, StringProperty

from ..core.downloads import MODELS_DIRECTORY_VARIABLE
from ..core.errors import CospeechError

ADDON_ID = __name__.rsplit(".", 2)[0]
ENVIRONMENT_VARIABLES = {
    "python": "COSPEECH_PYTHON",
    "wheels": "COSPEECH_WHEELS",
    "models": MODELS_DIRECTORY_VARIABLE,
    "torch": "COSPEECH_TORCH",
}
"""The environment variable that overrides each preference."""

_TORCH_BUILD_ITEMS = (
    ("auto", "Automatic", "CUDA if there is an NVIDIA driver, otherwise the Apple or CPU build"),
    ("cpu", "CPU only", "The smallest download. It does not use a GPU"),
    ("general", "General", "The package index's default build, for networks that reach only a mirror of the index"),
)


class PreferencePropertiesMixin:
    """The RNA properties of the add-on's `AddonPreferences`. Their names are stored in users' preference files."""

    if not TYPE_CHECKING:
        torch: EnumProperty(name="PyTorch build", items=_TORCH_BUILD_ITEMS, description="The build to install")
        python: StringProperty(
            name="Own Python",
            subtype="FILE_PATH",
            description="Run the engine on this Python, which has cospeech's libraries, instead of setting one up",
        )
        wheels: StringProperty(
            name="Wheels folder", subtype="DIR_PATH", description="Install the engine from here, without a network"
        )
        models: StringProperty(
            name="Models folder", subtype="DIR_PATH", description="Look here for the speech models before downloading"
        )


def is_installed_as_extension() -> bool:
    """Return False if the add-on was imported as an ordinary Python package."""
    return ADDON_ID.startswith("bl_ext.")


def is_download_allowed() -> bool:
    """Return Blender's online access setting. It does not apply to a script that imports the package itself."""
    return bool(bpy.app.online_access) or not is_installed_as_extension()


def get_torch_build_preference() -> str:
    """Return "auto", "cpu" or "general". Raises CospeechError if the environment variable has another value."""
    torch_build = _get_addon_preference("torch").lower() or "auto"
    valid_builds = [identifier for identifier, _, _ in _TORCH_BUILD_ITEMS]
    if torch_build not in valid_builds:
        raise CospeechError(
            f"{ENVIRONMENT_VARIABLES['torch']} is '{torch_build}'. Choose one of: {', '.join(valid_builds)}."
        )
    return torch_build


def get_path_preference(name: str) -> Path | None:
    """Return the preference as an absolute path, or None if empty. Raises CospeechError for a `//` relative path."""
    value = _get_addon_preference(name).strip().strip('"')  # Windows' "Copy as path" adds quotes
    if value.startswith("//") and not os.environ.get(ENVIRONMENT_VARIABLES[name]):
        # Blender resolves "//" against the open .blend, whose directory may contain an untrusted executable.
        raise CospeechError(f"The {name} preference, '{value}', is relative to the .blend file. Enter its full path.")
    return Path(value).expanduser().absolute() if value else None


def _get_addon_preference(name: str) -> str:
    assert bpy.context.preferences
    addon = bpy.context.preferences.addons.get(ADDON_ID)
    return os.environ.get(ENVIRONMENT_VARIABLES[name]) or getattr(addon and addon.preferences, name, "")
