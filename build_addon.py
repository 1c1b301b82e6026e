"""Build the add-on's zips in dist/, one for each platform. The same sources give the same bytes."""

import argparse
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

ROOT = Path(__file__).resolve().parent
WHEEL_TAGS = {
    "linux-x64": "manylinux_2_17_x86_64",
    "macos-arm64": "macosx_11_0_arm64",
    "windows-x64": "win_amd64",
}
DEVELOPMENT_SCRIPTS = ("build_addon.py", "quickstart.py")


def iter_source_files() -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file of the wheel, and of the files that list the engine's dependencies."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    patterns = ["*.py", "LICENSE", "constraints.txt", "pyproject.toml"]
    for pattern in patterns + project["tool"]["setuptools"]["package-data"]["cospeech"]:
        for path in ROOT.glob(pattern):
            name = path.relative_to(ROOT).as_posix()
            if path.is_file() and name not in DEVELOPMENT_SCRIPTS and path.suffix != ".pyc" and "/." not in name:
                yield name, path.read_bytes()


def iter_uv_binary_and_license_files(platform: str) -> Iterator[tuple[str, bytes]]:
    """Yield uv's executable and licences. The zip bundles uv because Blender's Python may have no pip."""
    pin = next(line for line in (ROOT / "constraints.txt").read_text("utf-8").splitlines() if line.startswith("uv=="))
    directory = ROOT / "build" / pin.replace("==", "-") / platform
    if not any(directory.glob("*.whl")):
        download = [
            "download",
            "--quiet",
            "--no-deps",
            "--platform",
            WHEEL_TAGS[platform],
            "--dest",
            str(directory),
            pin,
        ]
        if subprocess.run([sys.executable, "-m", "pip", *download]).returncode:
            sys.exit(f"pip could not download {pin} for {platform}.")
    with ZipFile(next(directory.glob("*.whl"))) as wheel:
        for member in map(PurePosixPath, wheel.namelist()):
            if (member.parent.name, member.stem) == ("scripts", "uv") or member.name.startswith("LICENSE"):
                yield f"bin/{member.name}", wheel.read(str(member))


def build_addon_zip(platform: str, directory: Path) -> Path:
    """Write the add-on zip for `platform` into `directory` and return its path."""
    manifest = (ROOT / "blender_manifest.toml").read_text("utf-8")
    manifest = re.sub(r"(?m)^platforms = .*", f'platforms = ["{platform}"]', manifest)
    files = dict(
        [
            ("blender_manifest.toml", manifest.encode()),
            *iter_source_files(),
            *iter_uv_binary_and_license_files(platform),
        ]
    )
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"cospeech-{tomllib.loads(manifest)['version']}-{platform}.zip"
    partial_path = path.with_suffix(".part")
    with ZipFile(partial_path, "w") as archive:
        for name in sorted(files):
            entry = ZipInfo(name)  # the default timestamp, for reproducible builds
            entry.create_system, entry.external_attr = 3, 0o100644 << 16  # a regular Unix file on every build host
            archive.writestr(entry, files[name], ZIP_DEFLATED, compresslevel=3)
    return partial_path.replace(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", action="append", choices=WHEEL_TAGS, help="build only this platform")
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "dist", metavar="DIRECTORY")
    arguments = parser.parse_args()
    for platform in arguments.platform or WHEEL_TAGS:
        print(build_addon_zip(platform, arguments.output))
