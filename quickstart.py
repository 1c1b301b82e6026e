"""Set up .venv in this clone, then run the demo or the tests. Further arguments go to `cospeech demo` or pytest."""

from __future__ import annotations  # any Python 3 may start this script

import argparse
import hashlib
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON_VERSION = (ROOT / ".python-version").read_text("utf-8").strip()
"""The newest Python for which `bpy` is built."""
EXTRAS = {"demo": "blender", "test": "blender,dev,ray,train"}
CONSTRAINTS_PATH = VENV / "constraints.txt"
"""The repository's constraints, adapted to this machine's GPU."""
CONSTRAINT_OPTIONS = ("-c", CONSTRAINTS_PATH.relative_to(ROOT))  # uv splits this path at spaces


def get_venv_python(venv: Path) -> Path:
    """Return the path of the interpreter in `venv`, which need not exist."""
    return venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def try_running_subprocess(*command: str | Path, silent: bool = False) -> bool:
    """Run `command` in the repository root and return whether it succeeded."""
    return not subprocess.run([str(part) for part in command], cwd=ROOT, capture_output=silent).returncode


def run_command_or_exit(*command: str | Path) -> None:
    """Run `command`, and exit with a message that names it if it fails."""
    if not try_running_subprocess(*command):
        sys.exit(f"Set-up failed at: {' '.join(map(str, command))}")


def create_venv() -> None:
    """Create .venv on `PYTHON_VERSION`. If this interpreter is another version, uv finds or downloads that one."""
    if f"{sys.version_info.major}.{sys.version_info.minor}" == PYTHON_VERSION:
        run_command_or_exit(sys.executable, "-m", "venv", VENV)
        return
    with tempfile.TemporaryDirectory() as directory:
        python = get_venv_python(Path(directory))
        run_command_or_exit(sys.executable, "-m", "venv", directory)
        run_command_or_exit(python, "-m", "pip", "install", "--quiet", "uv")
        run_command_or_exit(python, "-m", "uv", "venv", "--seed", "--allow-existing", "--python", PYTHON_VERSION, VENV)


def install_torch(python: Path) -> None:
    """Write `CONSTRAINTS_PATH`, and try to install the build of torch that the add-on would choose on this machine."""
    engine = runpy.run_path(str(ROOT / "engine" / "requirements.py"))
    backend = engine["select_torch_backend"]()
    constraints = engine["adapt_constraints_to_torch_backend"]((ROOT / "constraints.txt").read_text("utf-8"), backend)
    CONSTRAINTS_PATH.write_text(constraints, "utf-8")
    is_default_build = backend == "cpu" and sys.platform != "linux"
    if is_default_build or try_running_subprocess(python, "-c", "import torch", silent=True):
        return
    requirement = next(line for line in constraints.splitlines() if line.startswith("torch=="))
    print(f"Installing {requirement}", flush=True)
    pip_install = (python, "-m", "pip", "install", *CONSTRAINT_OPTIONS)
    if backend != "cpu" or not try_running_subprocess(*pip_install, f"{requirement}+cpu", silent=True):
        run_command_or_exit(*pip_install, "--quiet", "uv")
        # If this fails too, pip installs the default build with the other dependencies.
        options = ("--python", python, "--torch-backend", backend, *CONSTRAINT_OPTIONS)
        try_running_subprocess(python, "-m", "uv", "pip", "install", *options, requirement, silent=True)


def install_required_extras_in_venv(job: str) -> Path:
    """Install the extras that `job` needs, unless they are current, and return the environment's interpreter."""
    python = get_venv_python(VENV)
    inputs = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    marker = VENV / f"ready-for-{job}-{hashlib.sha256(inputs).hexdigest()[:12]}"
    if not marker.exists():
        if not python.exists() or not try_running_subprocess(python, "-m", "pip", "--version", silent=True):
            create_venv()
        install_torch(python)
        run_command_or_exit(python, "-m", "pip", "install", *CONSTRAINT_OPTIONS, "--editable", f".[{EXTRAS[job]}]")
        if not try_running_subprocess(python, "-c", "import bpy"):
            sys.exit("Blender's module lacks a system library. docs/install.md lists the packages that it needs.")
        marker.touch()
    return python


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("job", choices=EXTRAS)
    parser.add_argument("job_arguments", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    module = ("cospeech", "demo") if arguments.job == "demo" else ("pytest",)
    try:
        sys.exit(
            0
            if try_running_subprocess(
                install_required_extras_in_venv(arguments.job), "-m", *module, *arguments.job_arguments
            )
            else 1
        )
    except KeyboardInterrupt:
        sys.exit(130)
