"""Runs the real uv on one small wheel. The `install` tests set up the whole engine in a real Blender."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from zipfile import ZipFile

import bpy
import pytest
from cospeech.blender_addon import preferences, task_runner
from cospeech.blender_addon.engine import environment, interpreter, maintenance
from cospeech.blender_addon.engine.environment import ManagedEnvironment, PackageSource
from cospeech.blender_addon.engine.location import select_windows_engine_directory
from cospeech.core.errors import CospeechError

TORCH_STUB_SOURCE = "class ones:\n def __init__(self, n): pass\n def numpy(self): pass\n"
requires_windows = pytest.mark.skipif(os.name != "nt", reason="needs Windows")


def write_torch_wheel(directory, code):
    directory.mkdir(exist_ok=True)
    with ZipFile(directory / "torch-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("torch.py", code)
        wheel.writestr("torch-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 1\n")
        wheel.writestr("torch-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("torch-1.dist-info/RECORD", "torch.py,,\n")
    return PackageSource(wheels_directory=directory)


@pytest.fixture
def managed_environment(tmp_path, monkeypatch):
    package_directory = tmp_path / "Zoë's add-on"
    package_directory.mkdir()
    (package_directory / "pyproject.toml").write_text(
        '[project]\nname = "a"\nversion = "1"\ndependencies = ["torch"]\n'
    )
    (package_directory / "constraints.txt").write_text("torch==1\n")
    monkeypatch.setattr(environment, "BUNDLED_UV_PATH", Path(pytest.importorskip("uv").find_uv_bin()))
    monkeypatch.setattr(environment, "PACKAGE_DIRECTORY", package_directory)
    monkeypatch.setattr(environment, "REQUIRED_LIBRARIES", ("torch",))
    monkeypatch.setattr(
        environment, "_hash_pinned_libraries_and_python", environment._hash_pinned_libraries_and_python.__wrapped__
    )
    monkeypatch.setenv("UV_OFFLINE", "1")
    return ManagedEnvironment(tmp_path / "Zoë's engine")


@pytest.fixture
def source(tmp_path):
    return write_torch_wheel(tmp_path / "wheels, all of them", TORCH_STUB_SOURCE)


def run_install(managed_environment, source, **options):
    for _ in managed_environment.install_engine_venv(source, **options):
        time.sleep(0.01)


def test_install_repair_update_and_removal(managed_environment, source, monkeypatch):
    monkeypatch.setattr(environment, "_DELETION_TIME_SLICE_S", 0)
    assert managed_environment.state == "missing"
    run_install(managed_environment, source)
    assert managed_environment.state == "ready"
    next(managed_environment.venv_directory.rglob("torch.py")).write_text("damaged")
    run_install(managed_environment, source, repair=True)
    subprocess.run([managed_environment.python_path, "-c", "import torch"], check=True)
    (environment.PACKAGE_DIRECTORY / "constraints.txt").write_text("torch==2\n")
    assert ManagedEnvironment(managed_environment.directory).state == "outdated"
    assert len(list(managed_environment.remove_engine_venv())) > 5  # in steps, so that Blender stays responsive
    assert not managed_environment.directory.exists()


def test_an_update_needs_no_download_of_unchanged_libraries(managed_environment, source, tmp_path, monkeypatch):
    monkeypatch.setenv("COSPEECH_BASE_PYTHON", str(Path(sys.executable).resolve()))
    run_install(managed_environment, source)
    (environment.PACKAGE_DIRECTORY / "constraints.txt").write_text("torch==1\nnumpy==2\n")
    next(source.wheels_directory.glob("*.whl")).rename(source.wheels_directory / "other-1-py3-none-any.whl")
    updated_environment = ManagedEnvironment(managed_environment.directory)
    run_install(updated_environment, source)
    assert updated_environment.state == "ready"


def test_a_cuda_12_machine_gets_the_last_torch_built_for_it(managed_environment, source, monkeypatch):
    options = [*source.uv_options, "--torch-backend", "cu126"]
    monkeypatch.setattr(PackageSource, "uv_options", options)
    with pytest.raises(CospeechError, match=r"torch==2\.14"):
        run_install(managed_environment, source)


def test_only_blenders_own_certificates_are_withheld(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(Path(sys.prefix, "lib/site-packages/certifi/cacert.pem")))
    assert "SSL_CERT_FILE" not in environment.get_isolated_environment_variables()
    monkeypatch.setenv("SSL_CERT_FILE", "/studio/proxy.pem")
    assert environment.get_isolated_environment_variables()["SSL_CERT_FILE"] == "/studio/proxy.pem"


def test_cancelled_install_leaves_no_process_is_not_ready_and_resumes(
    managed_environment, source, tmp_path, monkeypatch
):
    processes, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *args, **kwargs: processes.append(popen(*args, **kwargs)) or processes[-1]
    )
    run_install(managed_environment, source)
    installation = managed_environment.install_engine_venv(
        write_torch_wheel(tmp_path / "slow", "import time; time.sleep(600)"), repair=True
    )
    while next(installation)[0] != "Checking the libraries":
        # A new instance reads the state as Blender would after a crash.
        assert ManagedEnvironment(managed_environment.directory).state != "ready"
        time.sleep(0.01)
    installation.close()
    assert all(process.returncode is not None for process in processes)
    assert managed_environment.state == "unfinished"
    run_install(managed_environment, source)
    assert managed_environment.state == "ready"


@pytest.mark.parametrize(
    "code",
    [
        "raise ImportError('DLL load failed while importing _C')",
        pytest.param("import ctypes; raise ctypes.WinError(126)", marks=requires_windows),
        pytest.param("import ctypes; ctypes.windll.kernel32.ExitProcess(0xC0000135)", marks=requires_windows),
    ],
)
def test_missing_dll_advises_the_visual_cpp_runtime_and_leaves_the_environment_unfinished(
    managed_environment, tmp_path, code
):
    with pytest.raises(CospeechError, match=r"Set-up stopped.*Install Microsoft's Visual C\+\+"):
        run_install(managed_environment, write_torch_wheel(tmp_path / "bad", code))
    assert managed_environment.state == "unfinished"


@pytest.mark.parametrize("user_name", ["al", "maximiliane.oberhauser-schmidt.ANIMATION-STUDIO"])
def test_deepest_engine_file_is_within_the_windows_path_limit(user_name):
    application_data = PureWindowsPath("C:/Users", user_name, "AppData")
    template = "Roaming/Blender Foundation/Blender/{}/extensions/.user/user_default/cospeech/engine"
    directories = [
        select_windows_engine_directory(application_data / template.format(version), application_data / "Local")
        for version in ("4.5", "5.3")
    ]
    assert directories[0] != directories[1]
    deepest_path = "x" * 126  # the length of the longest in torch 2.16 for Windows
    assert len(str(directories[0] / "python/Lib/site-packages" / deepest_path)) < 260


def test_portable_blender_keeps_the_engine_in_its_own_directory():
    directory = PureWindowsPath("D:/blender/portable/extensions/.user/user_default/cospeech/engine")
    assert select_windows_engine_directory(directory, PureWindowsPath("C:/Users/al/AppData/Local")) == directory


@pytest.mark.parametrize("is_removal", [False, True])
def test_engine_in_the_previous_directory_is_deleted_and_an_update_keeps_its_models(
    managed_environment, source, tmp_path, is_removal
):
    previous_directory = tmp_path / "previous"
    for name in ("models/hub/weights", "python/finished-0", f"python/{'deep/' * 50}header.h"):
        (path := environment._add_long_path_prefix(previous_directory / name)).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    updated_environment = ManagedEnvironment(managed_environment.directory, previous_directory)
    assert updated_environment.state == "outdated"
    if is_removal:
        list(updated_environment.remove_engine_venv())
    else:
        run_install(updated_environment, source)
        assert (updated_environment.models_directory / "hub/weights").exists()
    assert updated_environment.state == ("missing" if is_removal else "ready")
    assert not previous_directory.exists()


def test_missing_wheel_is_named_in_the_error(managed_environment, source):
    (environment.PACKAGE_DIRECTORY / "constraints.txt").write_text("torch==2\n")
    with pytest.raises(CospeechError, match="torch==2"):
        run_install(managed_environment, source)


def test_full_disk_is_reported_before_downloading(managed_environment, source, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda directory: SimpleNamespace(free=1e8))
    with pytest.raises(CospeechError, match="GB free"):
        run_install(managed_environment, source)


def test_install_falls_back_to_the_general_build_if_only_a_mirror_is_reachable(
    managed_environment, source, monkeypatch
):
    """uv is offline here, so PyTorch's index is unreachable, and a local directory acts as the mirror."""
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(
        PackageSource,
        "uv_options",
        property(lambda self: mirror_options if self.torch_build == "general" else ["--torch-backend", "cpu"]),
    )
    mirror_options = ["--no-index", "--find-links", source.wheels_directory.as_uri()]
    with pytest.raises(CospeechError):
        run_install(managed_environment, PackageSource("cpu"))
    run_install(managed_environment, PackageSource("auto"))
    assert managed_environment.state == "ready"


@pytest.mark.parametrize(
    ("platform", "has_driver", "torch_build", "expected_backend", "is_large_download"),
    [
        ("linux", True, "auto", ["auto"], True),
        ("win32", True, "auto", ["auto"], True),
        ("win32", True, "cpu", ["cpu"], False),
        ("linux", False, "auto", ["cpu"], False),
        ("linux", False, "general", [], True),
        ("darwin", False, "auto", [], False),
    ],
)
def test_torch_build_matches_the_platform_and_driver(
    platform, has_driver, torch_build, expected_backend, is_large_download, monkeypatch
):
    monkeypatch.setattr("sys.platform", platform)
    monkeypatch.setattr(environment, "has_nvidia_driver", lambda: has_driver)
    monkeypatch.setattr(environment, "select_torch_backend", lambda: "auto")
    assert PackageSource(torch_build).uv_options[1:] == expected_backend
    assert (PackageSource(torch_build).download_mb > 2000) == is_large_download


@pytest.fixture
def extension_mode(managed_environment, monkeypatch):
    """Simulate an installed extension in a real Blender, which is offline by default."""
    monkeypatch.setattr(preferences, "ADDON_ID", "bl_ext.user_default.cospeech")
    monkeypatch.setattr(interpreter, "find_spec", lambda name: None)
    monkeypatch.setattr(interpreter, "get_managed_engine_venv", lambda: managed_environment)
    for variable in preferences.ENVIRONMENT_VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)
    assert not bpy.app.online_access


def test_offline_blender_installs_only_from_a_wheels_directory(
    extension_mode, managed_environment, source, monkeypatch
):
    with pytest.raises(CospeechError, match="Set up engine"):
        interpreter.get_engine_python()
    with pytest.raises(CospeechError, match="offline"):
        task_runner.run_task_to_completion(maintenance.set_up_engine())
    assert not managed_environment.directory.exists()
    monkeypatch.setenv("COSPEECH_WHEELS", str(source.wheels_directory))
    task_runner.run_task_to_completion(maintenance.set_up_engine())
    assert interpreter.get_engine_python() == managed_environment.python_path
    assert interpreter.build_engine_environment_variables()["HF_HUB_OFFLINE"] == "1"


def test_external_python_accepts_a_quoted_environment_directory(extension_mode, tmp_path, monkeypatch):
    monkeypatch.setenv("COSPEECH_PYTHON", f'"{tmp_path}"')
    with pytest.raises(CospeechError, match="no Python at"):
        interpreter.get_engine_python()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").touch()
    assert interpreter.get_engine_python() == tmp_path / "bin/python"


def test_python_path_relative_to_the_blend_is_rejected(extension_mode, monkeypatch):
    monkeypatch.setattr(preferences, "_get_addon_preference", lambda name: "//python")
    with pytest.raises(CospeechError, match="full path"):
        interpreter.get_engine_python()
