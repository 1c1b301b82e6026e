import errno
import os

import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.files import write_atomically


def test_failed_write_keeps_old_file_and_removes_temporary_file(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}


def test_written_file_gets_default_permissions(tmp_path):
    (tmp_path / "reference").touch()
    with write_atomically(tmp_path / "weights") as temporary_path:
        temporary_path.touch(0o600)
    assert (tmp_path / "weights").stat().st_mode == (tmp_path / "reference").stat().st_mode


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, "No space left on device"),
        OSError(errno.EDQUOT, "Quota"),
        RuntimeError(f"Error: Traceback (most recent call last):\nI/O error: {os.strerror(errno.ENOSPC)}\n"),
    ],
)
def test_full_disk_gives_one_line_with_the_output_path_and_leaves_no_file(error, tmp_path):
    with (
        pytest.raises(CospeechError, match=r"\ACannot write .*take\.glb: the disk is full\..*\Z"),
        write_atomically(tmp_path / "take.glb") as outer_path,
        write_atomically(outer_path) as inner_path,
    ):
        inner_path.write_text("half")
        raise error
    assert not list(tmp_path.iterdir())
