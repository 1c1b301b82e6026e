"""Files that cospeech 0.1.0 wrote, in format 1. `format_1/generate_fixtures.py` records how they were made."""

import json
import shutil
from pathlib import Path

import cospeech
import pytest

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")


@pytest.fixture(scope="session")
def expected():
    """The inputs that the generator used and the values that it recorded."""
    return json.loads((FIXTURE_DIRECTORY / "expected.json").read_bytes())


@pytest.fixture
def data_directory(tmp_path):
    """A writable copy of the fixtures, with the absolute paths in their JSON files relocated to this machine."""
    directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "data")
    replacements = {"/tmp/fixture/data": directory, "/tmp/fixture/cospeech": Path(cospeech.__file__).parent}
    for path in directory.rglob("*.json"):
        text = path.read_text("utf-8")
        for stored_prefix, local_path in replacements.items():
            text = text.replace(stored_prefix, local_path.as_posix())
        path.write_text(text, "utf-8")
    return directory


@pytest.fixture
def bpy():
    """Blender's module with the add-on registered. It stays registered, so that one engine serves every test."""
    module = pytest.importorskip("bpy")
    cospeech.register()
    return module
