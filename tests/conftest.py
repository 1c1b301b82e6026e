from contextlib import suppress
from pathlib import Path

import pytest

# Importing triton, as training does through torch's CUDA build, crashes a process in which Blender has rendered.
with suppress(ImportError):
    import triton  # noqa: F401


@pytest.fixture(scope="session")
def shared():
    """The directory of third-party rigs, recordings and clips next to the repository."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the test material in ../shared")
    return directory
