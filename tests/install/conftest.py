import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A new repository with only the tracked files, so that untracked files and earlier builds have no effect."""
    listing = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True)
    if listing.returncode:
        pytest.skip("needs a git clone")
    directory = tmp_path_factory.mktemp("checkout") / "speech-to-gesture"
    for name in filter(None, listing.stdout.split("\0")):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    git_options = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (
        ["init", "-q"],
        ["-c", "core.compression=0", "add", "-f", "."],
        [*git_options, "commit", "-qm", "Test"],
    ):
        subprocess.run(["git", *command], cwd=directory, check=True)
    return directory


@pytest.fixture(scope="session")
def wheel(checkout, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    build_command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", directory, checkout]
    subprocess.run(build_command, cwd=directory, check=True, capture_output=True)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="session")
def wheels(checkout, tmp_path_factory):
    """An offline wheel directory, created as in docs/install.md, with the torch build that these tests run on."""
    directory = tmp_path_factory.mktemp("wheels") / "wheels, for the studio"
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], "bpy", f"torch=={version('torch')}"]
    download_command = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--quiet",
        "-c",
        "constraints.txt",
        "--dest",
        directory,
        *requirements,
    ]
    subprocess.run(download_command, cwd=checkout, check=True)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def run_uv(tmp_path_factory):
    cache = tmp_path_factory.mktemp("uv")
    yield lambda *command: subprocess.run([sys.executable, "-m", "uv", "--cache-dir", cache, *command], check=True)
    shutil.rmtree(cache)
