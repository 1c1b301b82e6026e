"""A file is replaced only if cospeech wrote it and nobody has changed it since."""

import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.outputs import guard_directory_against_overwrite, write_output_with_overwrite_guard


def write_text_output(path, text, overwrite=False):
    with write_output_with_overwrite_guard(path, overwrite) as temporary_path:
        temporary_path.write_text(text)


def test_own_output_is_replaced_until_it_is_modified(tmp_path):
    path = tmp_path / "take [1].bvh"
    for text in ("first", "second"):
        write_text_output(path, text)
    assert len(list((tmp_path / ".cospeech").iterdir())) == 1
    path.write_text("edited")
    with pytest.raises(CospeechError, match=r"take \[1\]\.bvh.*--overwrite"):
        write_text_output(path, "third")
    assert path.read_text() == "edited"
    write_text_output(path, "third", overwrite=True)
    write_text_output(path, "fourth")
    assert path.read_text() == "fourth"


def test_file_that_is_saved_while_its_replacement_is_written_is_kept(tmp_path):
    path = tmp_path / "take.blend"
    with (
        pytest.raises(CospeechError, match="--overwrite"),
        write_output_with_overwrite_guard(path, overwrite=False) as temporary_path,
    ):
        temporary_path.write_text("generated")
        path.write_text("saved by the user")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"take.blend": "saved by the user"}


def test_directory_outputs_are_recorded_even_after_an_interruption(tmp_path):
    (tmp_path / "notes.txt").write_text("user notes")
    with pytest.raises(KeyboardInterrupt), guard_directory_against_overwrite(tmp_path, ["*.npz"], overwrite=False):
        (tmp_path / "a.npz").write_text("first")
        raise KeyboardInterrupt
    with guard_directory_against_overwrite(tmp_path, ["*.npz"], overwrite=False):
        (tmp_path / "a.npz").write_text("second")
    (tmp_path / "b.npz").write_text("user data")
    with guard_directory_against_overwrite(tmp_path, ["*.npz"], overwrite=True):
        (tmp_path / "a.npz").write_text("third")
    with (
        pytest.raises(CospeechError, match=r"b\.npz"),
        guard_directory_against_overwrite(tmp_path, ["*.npz"], overwrite=False),
    ):
        pass
