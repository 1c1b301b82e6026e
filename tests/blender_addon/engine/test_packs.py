"""A user's packs outlive the add-on."""

import os
import shutil

import bpy
import pytest
from cospeech.blender_addon import preferences
from cospeech.blender_addon.engine import packs
from cospeech.core.models.pack import Pack

PACK_NAME = "SEEG with my styles"


@pytest.fixture
def extension_directory(tmp_path, monkeypatch):
    """The user directory of an installed extension, with a pack that version 0.1.0 stored there."""
    directory = tmp_path / "extensions/.user/user_default/cospeech"
    monkeypatch.setattr(preferences, "is_installed_as_extension", lambda: True)
    monkeypatch.setattr(bpy.utils, "extension_path_user", lambda _package, path: str(directory / path))
    monkeypatch.setattr(bpy.utils, "user_resource", lambda _kind, path: str(tmp_path / "datafiles" / path))
    Pack(directory / "packs" / PACK_NAME, "seeg", {"Hero": ""}, {}).save_model_pack_manifest()
    return directory


def test_moved_pack_opens_by_name_and_by_its_old_path_after_uninstalling(extension_directory):
    old_path = str(extension_directory / "packs" / PACK_NAME)
    for _ in range(2):
        packs.register()
    assert packs.list_model_pack_names()[2:] == (PACK_NAME,)
    if os.name != "nt":  # Windows allows symbolic links only in developer mode.
        assert list(Pack.load_model_pack_manifest(old_path).styles) == ["Hero"]
    shutil.rmtree(extension_directory)
    assert [list(packs.open_model_pack_manifest(model).styles) for model in (PACK_NAME, old_path)] == [["Hero"]] * 2


def test_name_conflict_loses_neither_pack(extension_directory):
    Pack(packs.get_user_model_pack_directory() / PACK_NAME, "seeg", {"Villain": ""}, {}).save_model_pack_manifest()
    for _ in range(2):
        packs.register()
    assert list(packs.open_model_pack_manifest(PACK_NAME).styles) == ["Hero"]
    shutil.rmtree(extension_directory)
    assert [list(packs.open_model_pack_manifest(name).styles) for name in packs.list_model_pack_names()[2:]] == [
        ["Villain"],
        ["Hero"],
    ]


def test_pack_that_cannot_be_moved_remains_usable(extension_directory, tmp_path):
    (tmp_path / "datafiles").write_text("a file in place of the directory")
    packs.register()
    assert list(packs.open_model_pack_manifest(PACK_NAME).styles) == ["Hero"]
