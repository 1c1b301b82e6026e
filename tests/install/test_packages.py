import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from zipfile import ZipFile

import av
import pytest


def list_shipped_files(checkout):
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=checkout, text=True).split("\0")
    development_pattern = (
        r"(tests|docs|benchmarks)/.*|\..*|[^/]*\.(md|toml|txt)|LICENSE|build_addon\.py|quickstart\.py|"
    )
    return {name for name in tracked if not re.fullmatch(development_pattern, name)}


def test_wheel_contains_every_module_and_data_file_in_one_package(checkout, wheel):
    names = {name for name in ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert {f"cospeech/{name}" for name in list_shipped_files(checkout)} <= names
    assert "cospeech/packs/seeg/pack.json" in names
    assert all(name.startswith("cospeech/") and "/tests/" not in name for name in names)


def test_zip_contains_every_module_and_data_file(checkout):
    names = {name for name, _ in runpy.run_path(checkout / "build_addon.py")["iter_source_files"]()}
    assert names == list_shipped_files(checkout) | {"LICENSE", "constraints.txt", "pyproject.toml"}


def test_versions_match_and_every_requirement_is_pinned(checkout):
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    assert tomllib.loads((checkout / "blender_manifest.toml").read_text())["version"] == project["version"]
    pinned = set(re.findall(r"(?m)^([\w.-]+)==", (checkout / "constraints.txt").read_text()))
    for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
        assert {re.match(r"[\w.-]+", requirement)[0] for requirement in requirements} <= pinned


@pytest.mark.install
def test_zips_are_reproducible_and_contain_their_platforms_installer(checkout, tmp_path):
    def build_zips(*options):
        subprocess.run([sys.executable, checkout / "build_addon.py", *options], check=True)

    build_zips("-o", tmp_path / "first")
    for platform, executable, magic in (
        ("linux-x64", "bin/uv", b"\x7fELF"),
        ("macos-arm64", "bin/uv", b"\xcf\xfa\xed\xfe"),
        ("windows-x64", "bin/uv.exe", b"MZ"),
    ):
        with ZipFile(next(tmp_path.glob(f"first/*-{platform}.zip"))) as archive:
            assert archive.read(executable).startswith(magic)
            assert tomllib.loads(archive.read("blender_manifest.toml").decode())["platforms"] == [platform]
    os.utime(checkout / "cli/main.py", (1e9, 1e9))
    build_zips("-o", tmp_path / "second", "--platform", "windows-x64")
    [second] = (tmp_path / "second").iterdir()
    assert second.read_bytes() == (tmp_path / "first" / second.name).read_bytes()


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_installed_package_runs_the_demo_outside_the_checkout(source, checkout, wheel, wheels, run_uv, tmp_path):
    """The environment contains only the dependencies of the `blender` extra."""
    python = tmp_path / "venv/bin/python"
    run_uv("venv", "--python", sys.executable, tmp_path / "venv")
    location = wheel.as_uri() if source == "wheel" else f"git+{checkout.as_uri()}"
    run_uv(
        "pip",
        "install",
        "--python",
        python,
        "--no-index",
        "--find-links",
        wheels.as_uri(),
        f"cospeech[blender] @ {location}",
    )
    command = [python.with_name("cospeech"), "demo", "--no-video"]
    if source == "wheel":  # Rendering at full size takes minutes.
        script = "from cospeech.cli.commands import demo; demo._RESOLUTION = 160, 120; from cospeech.cli import main;"
        command = [python, "-c", f"{script} raise SystemExit(main.main(['demo']))"]
    process = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=900)
    assert process.returncode == 0, process.stdout
    assert b"Error" not in process.stdout
    assert (tmp_path / "demo/demo.blend").stat().st_size
    if source == "wheel":
        with av.open(tmp_path / "demo/demo.mp4") as movie:
            assert (len(movie.streams.video), len(movie.streams.audio)) == (1, 1)
            assert movie.duration / av.time_base > 15
    shutil.rmtree(tmp_path / "venv")
