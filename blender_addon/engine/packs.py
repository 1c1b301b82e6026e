"""The model packs that the panel offers: the bundled ones, and those that the user has added or learned."""

import os
import shutil
from collections.abc import Callable, Iterable
from itertools import chain, count
from pathlib import Path
from typing import Any

import bpy

from ...core.errors import CospeechError
from ...core.files import translate_disk_full_error
from ...core.models.pack import Pack
from ...core.models.registry import MODELS
from ...core.outputs import hash_file
from .. import preferences


def get_user_model_pack_directory() -> Path:
    """Return the directory of the user's packs, which outlives the add-on. It may not exist yet."""
    return Path(bpy.utils.user_resource("DATAFILES", path="cospeech/packs"))


def _list_legacy_extension_model_packs() -> dict[str, Path]:
    """Return the packs that version 0.1.0 stored in the extension's directory, which Blender deletes on uninstall."""
    if not preferences.is_installed_as_extension():
        return {}
    paths = Path(bpy.utils.extension_path_user(preferences.ADDON_ID, path="packs")).glob("[!.]*/pack.json")
    return {path.parent.name: path.parent for path in paths if not path.parent.is_symlink()}


def get_path_of_user_model_pack(name: str) -> Path:
    """Return the directory of the user's pack `name`, which may not exist yet."""
    return _list_legacy_extension_model_packs().get(name) or get_user_model_pack_directory() / name


def list_model_pack_names() -> tuple[str, ...]:
    """Return the names of the bundled packs, followed by the user's in sorted order."""
    names = {path.parent.name for path in get_user_model_pack_directory().glob("[!.]*/pack.json")}
    return (*MODELS, *sorted(names | _list_legacy_extension_model_packs().keys()))


def get_model_pack_display_name(name: str) -> str:
    """Return the display name of a bundled pack, such as "SEEG". Other names are returned unchanged."""
    return MODELS[name].label if name in MODELS else name


def get_model_pack_menu_label(name: str) -> str:
    """Return the pack's entry in the list of models: its name and, for a bundled pack, what it is good for."""
    return f"{MODELS[name].label}: {MODELS[name].strength}" if name in MODELS else name


def get_model_pack_description(name: str) -> str:
    """Return the pack's tooltip in the list of models."""
    return MODELS[name].description if name in MODELS else "A pack of your own"


def resolve_model_pack_name_or_path(model: str) -> str:
    """Convert a `Settings.model` to what the engine accepts: a bundled pack's name or an absolute path.

    A .blend refers to a user's pack by name, so that it also opens on other machines.
    """
    if model.lower() in MODELS:
        return model
    path = Path(bpy.path.abspath(model)).absolute()
    is_moved = not path.exists() and path.match(".user/*/cospeech/packs/*")
    user_pack_path = get_path_of_user_model_pack(path.name if is_moved else model)
    return str(user_pack_path if (user_pack_path / "pack.json").is_file() else path)


def open_model_pack_manifest(model: str) -> Pack:
    """Load the manifest for a `Settings.model`. Raises CospeechError if the pack is missing or invalid."""
    location = resolve_model_pack_name_or_path(model)
    try:
        return Pack.load_model_pack_manifest(location)
    except CospeechError as error:
        if Path(location).exists() or model.lower() in MODELS:
            raise
        raise CospeechError(
            f"There is no model '{model}' on this computer. Choose {' or '.join(list_model_pack_names())}, "
            "or add its pack folder."
        ) from error


def choose_style_base_and_output_packs(model: str) -> tuple[str, str]:
    """Return the pack to learn a style on, and the name of the user's pack that receives it.

    All styles that are learned on one model go to the same pack.
    """
    directory = open_model_pack_manifest(model).directory
    is_user_pack = directory.resolve() == get_path_of_user_model_pack(directory.name).resolve()
    output_name = directory.name if is_user_pack else f"{get_model_pack_display_name(directory.name)} with my styles"
    return output_name if output_name in list_model_pack_names() else model, output_name


def install_user_model_pack(directory: Path) -> str:
    """Copy a pack to the user's pack directory and return its name there, which is numbered if already in use."""
    source_directory = Pack.load_model_pack_manifest(directory.absolute()).directory.resolve()
    if source_directory.parent == get_user_model_pack_directory().resolve():
        return source_directory.name
    return _copy_model_pack_to_user_directory(
        source_directory, list_model_pack_names(), shutil.ignore_patterns("training")
    )


def _copy_model_pack_to_user_directory(
    source_directory: Path, used_names: Iterable[str], ignore: Callable[[Any, list[str]], set[str]] | None = None
) -> str:
    user_directory, existing_names = get_user_model_pack_directory(), {name.lower() for name in used_names}
    stem = source_directory.name.lstrip(".")
    candidate_names = chain([stem], (f"{stem} {number}" for number in count(2)))
    name = next(name for name in candidate_names if name.lower() not in existing_names)
    temporary_directory = (
        user_directory / f".{name}.{os.getpid()}"
    )  # hidden from `list_model_pack_names` until complete
    with translate_disk_full_error(user_directory / name):
        try:
            shutil.copytree(source_directory, temporary_directory, ignore=ignore, dirs_exist_ok=True)
            temporary_directory.rename(user_directory / name)
        except OSError as error:
            shutil.rmtree(temporary_directory, ignore_errors=True)
            raise CospeechError(f"Cannot copy the pack to {user_directory}: {error}") from error
    return name


def _move_legacy_pack_to_user_directory(directory: Path) -> None:
    """Move a pack to the user's directory, and leave a symbolic link for the sheets and scripts that have its path.

    If another pack has its name there, it is only copied, so that the name keeps its meaning in .blend files.
    """

    def hash_model_pack_files(pack_directory: Path) -> dict[Path, str]:
        return {path.relative_to(pack_directory): hash_file(path) for path in pack_directory.rglob("*")}

    user_packs, digests = sorted(get_user_model_pack_directory().glob("[!.]*")), hash_model_pack_files(directory)
    copies = (
        path.name
        for path in user_packs
        if path.name.startswith(directory.name) and hash_model_pack_files(path) == digests
    )
    name = next(copies, "") or _copy_model_pack_to_user_directory(directory, (path.name for path in user_packs))
    if name == directory.name:
        (directory / "pack.json").unlink()  # A partly deleted directory must not be listed as a pack.
        shutil.rmtree(directory)
        directory.symlink_to(get_user_model_pack_directory() / name, target_is_directory=True)


def register() -> None:
    """Move the user's packs out of the extension's directory. A pack that cannot be moved remains usable there."""
    for directory in _list_legacy_extension_model_packs().values():
        try:
            _move_legacy_pack_to_user_directory(directory)
        except (CospeechError, OSError) as error:  # Windows may also refuse the link.
            print(f"cospeech: moving {directory} to {get_user_model_pack_directory()} did not complete: {error}")


def unregister() -> None:
    """Do nothing: the packs are the user's."""
