"""The engine as a process, with real faults instead of mocks."""

import os
import shutil
import subprocess
import sys
import time
import venv
import wave
from pathlib import Path

import bpy
import cospeech
import numpy as np
import psutil
import pytest
from cospeech.blender_addon import compat, task_runner
from cospeech.blender_addon.demo import demo_scene
from cospeech.blender_addon.engine import client, interpreter
from cospeech.blender_addon.generation import generate
from cospeech.blender_addon.sequencer import subtitles
from cospeech.core.errors import CospeechError
from cospeech.core.text.transcripts import parse_json_transcript
from cospeech.engine import serialization
from cospeech.engine.jobs import AudioClip
from cospeech.engine.requests import DetectSpeechRequest, ReadCuesRequest

BLOCKING_HOOK_SOURCE = """import sys, time
sys.addaudithook(lambda event, arguments: event == "open" and "never.wav" in str(arguments[0]) and time.sleep(600))
"""


@pytest.fixture
def scene(actor, add_speech_strip):
    add_speech_strip()
    subtitles.add_text_strips(
        actor.scene, parse_json_transcript(demo_scene.DEMO_AUDIO_PATH.with_suffix(".json").read_text()), 1, "demo"
    )
    return actor.scene


@pytest.fixture
def fast_request(tmp_path):
    (tmp_path / "line.txt").write_text("Hello.")
    return ReadCuesRequest(tmp_path / "line.txt")


@pytest.fixture
def slow_request():
    """A request of many short chunks, which takes about a minute."""
    audio_bytes = demo_scene.DEMO_AUDIO_PATH.read_bytes()
    return DetectSpeechRequest(tuple(AudioClip("line", audio_bytes + b"%d" % number, 0, 1, 0) for number in range(300)))


@pytest.fixture
def set_engine_startup_code(tmp_path, monkeypatch):
    def write_sitecustomize_module(source):
        (tmp_path / "sitecustomize.py").write_text(source)
        variables = interpreter.build_engine_environment_variables() | {"PYTHONPATH": str(tmp_path)}
        monkeypatch.setattr(interpreter, "build_engine_environment_variables", lambda: variables)

    return write_sitecustomize_module


@pytest.fixture
def blocked_request(set_engine_startup_code, tmp_path):
    """A submitted request for which the engine waits without using the CPU, as on an unresponsive network drive."""
    set_engine_startup_code(BLOCKING_HOOK_SOURCE)
    pending_request = client.submit_engine_request(
        DetectSpeechRequest((AudioClip("never", tmp_path / "never.wav", 0, 1, 0),))
    )
    wait_until(lambda: pending_request.poll_engine_reply() or pending_request.stage == "Finding the voice")
    return pending_request


def is_process_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def test_cancelling_stops_the_request_and_keeps_the_engine_running(slow_request, fast_request):
    pending_request = client.submit_engine_request(slow_request)
    wait_until(
        lambda: (
            pending_request.poll_engine_reply()
            or (pending_request.stage == "Finding the voice" and pending_request.progress_fraction > 0)
        )
    )
    assert not pending_request.poll_engine_reply()
    engine_pid = client.get_engine_process_id()
    pending_request.cancel_engine_request()
    assert client.submit_engine_request(fast_request).wait_for_engine_result()[0].text == "Hello."
    assert client.get_engine_process_id() == engine_pid
    reply_path = client._engines[-1].ipc_directory.get_ipc_reply_file_path(pending_request._request_id)
    assert serialization.read_ipc_message_file(reply_path).error == "Cancelled."


@pytest.mark.parametrize(
    ("is_killed", "expected_message"), [(False, "stopped responding"), (True, "stopped unexpectedly")]
)
def test_suspended_or_killed_engine_changes_nothing_and_is_replaced(
    actor, scene, fast_request, monkeypatch, is_killed, expected_message
):
    client.submit_engine_request(fast_request).wait_for_engine_result()
    initial_state, engine_pid = actor.capture_state(), client.get_engine_process_id()
    psutil.Process(engine_pid).suspend()  # so that the request cannot finish
    task = generate.generate_take_in_steps(bpy.data.objects["Mannequin"], scene)
    wait_until(lambda: next(task).is_waiting)
    if is_killed:
        psutil.Process(engine_pid).kill()
    with monkeypatch.context() as patch, pytest.raises(CospeechError, match=f"{expected_message}.*Try again"):
        if not is_killed:  # otherwise the timeout could expire before the killed process exits
            patch.setattr(client, "HEARTBEAT_TIMEOUT_S", 0.5)
        task_runner.run_task_to_completion(task)
    assert actor.capture_state() == initial_state
    assert not is_process_running(engine_pid)
    assert client.submit_engine_request(fast_request).wait_for_engine_result()


def test_engine_that_is_blocked_is_reported_as_hung(blocked_request, monkeypatch):
    monkeypatch.setattr(client, "HEARTBEAT_TIMEOUT_S", 3)
    wait_until(blocked_request.poll_engine_reply, timeout_s=30)
    with pytest.raises(CospeechError, match="stopped responding"):
        blocked_request.get_result()


def test_engine_that_ignores_a_cancellation_is_killed(blocked_request, fast_request, monkeypatch):
    blocked_request.cancel_engine_request()
    engine_pid, queued_request = client.get_engine_process_id(), client.submit_engine_request(fast_request)
    monkeypatch.setattr(client, "CANCELLATION_TIMEOUT_S", 0.2)
    assert queued_request.wait_for_engine_result()
    assert not is_process_running(engine_pid)


def test_engine_that_exited_while_idle_is_replaced_without_an_error(fast_request):
    client.submit_engine_request(fast_request).wait_for_engine_result()
    psutil.Process(client.get_engine_process_id()).kill()
    wait_until(lambda: client._engines[-1].process.poll() is not None)
    assert client.submit_engine_request(fast_request).wait_for_engine_result()


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_out_of_memory_is_reported_and_the_engine_continues(fast_request):
    import resource

    client.submit_engine_request(fast_request).wait_for_engine_result()
    pid = client.get_engine_process_id()
    used_bytes = psutil.Process(pid).memory_info().vms
    initial_limits = resource.prlimit(
        pid, resource.RLIMIT_AS, (used_bytes + 2**24, resource.getrlimit(resource.RLIMIT_AS)[1])
    )
    with pytest.raises(CospeechError, match="ran out of memory"):
        client.submit_engine_request(
            DetectSpeechRequest((AudioClip("long", bytes(2**27), 0, 1, 0),))
        ).wait_for_engine_result()
    resource.prlimit(pid, resource.RLIMIT_AS, initial_limits)
    assert client.submit_engine_request(fast_request).wait_for_engine_result()


@pytest.mark.parametrize("file_name", ["python.exe", "notes.txt"])
def test_file_that_is_not_a_program_is_named_in_the_error(fast_request, tmp_path, monkeypatch, file_name):
    (path := tmp_path / file_name).write_text("These are the notes of a meeting. " * 10)
    path.chmod(0o700)
    monkeypatch.setenv("COSPEECH_PYTHON", str(path))
    with pytest.raises(CospeechError, match=rf"the file is not a Python interpreter \(.*{file_name}\)"):
        client.submit_engine_request(fast_request)


def test_stopping_an_engine_in_a_virtual_environment_deletes_its_log(fast_request, tmp_path, monkeypatch):
    venv.create(tmp_path / "venv", symlinks=os.name != "nt")
    monkeypatch.setenv("COSPEECH_PYTHON", str(tmp_path / "venv"))
    monkeypatch.setenv("PYTHONPATH", str(Path(np.__file__).parents[1]))
    pending_request = client.submit_engine_request(fast_request)
    wait_until(pending_request.poll_engine_reply)
    log_path = client._engines[-1].ipc_directory.log_path
    assert client._engines[-1].process.poll() is None
    client.stop_engine()
    assert not log_path.parent.exists()


@pytest.mark.skipif(os.name == "nt", reason="runs a shell script")
def test_unusable_interpreter_is_reported_with_its_cause(fast_request, tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho \"ModuleNotFoundError: No module named 'numpy'\" >&2\nexit 1\n")
    monkeypatch.setenv("COSPEECH_PYTHON", str(python))
    with pytest.raises(CospeechError, match=r"Cannot start the engine: Permission denied.*python"):
        client.submit_engine_request(fast_request)
    python.chmod(0o700)
    with pytest.raises(CospeechError, match="No module named 'numpy'"):
        client.submit_engine_request(fast_request).wait_for_engine_result()


def test_engine_runs_from_a_path_with_spaces_and_accents(fast_request, tmp_path, monkeypatch):
    package_directory = tmp_path / "Zoë's add-ons" / "co speech 0.1"
    source_directory = Path(cospeech.__file__).parent
    for name in ("core", "engine", "retarget"):
        shutil.copytree(source_directory / name, package_directory / name)
    shutil.copy(source_directory / "__init__.py", package_directory)
    client.stop_engine()
    monkeypatch.setattr(client, "_LAUNCHER_PATH", package_directory / "engine/launcher.py")
    monkeypatch.setattr(client.tempfile, "tempdir", str(package_directory.parent))
    with pytest.raises(CospeechError, match="Zoë"):
        client.submit_engine_request(ReadCuesRequest(package_directory / "absent.srt")).wait_for_engine_result()
    assert client.submit_engine_request(fast_request).wait_for_engine_result()
    engine_pid = client.get_engine_process_id()
    client.stop_engine()
    assert not is_process_running(engine_pid)
    assert list(package_directory.parent.iterdir()) == [package_directory]


def test_busy_engine_exits_when_blender_is_killed(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BLOCKING_HOOK_SOURCE)
    script = f"""
import os, pathlib, time
os.environ["PYTHONPATH"] = {str(tmp_path)!r}
from cospeech.blender_addon.engine import client
from cospeech.engine import jobs, requests
clip = jobs.AudioClip("never", pathlib.Path("never.wav"), 0, 1, 0)
pending_request = client.submit_engine_request(requests.DetectSpeechRequest((clip,)))
while not pending_request.poll_engine_reply() and pending_request.stage != "Finding the voice":
    time.sleep(0.05)
print(client.get_engine_process_id(), client._engines[-1].ipc_directory.path, flush=True)
os.kill(os.getpid(), 9)
"""
    variables = os.environ | {"COSPEECH_PYTHON": str(interpreter.get_engine_python())}
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=variables)
    assert abs(process.returncode) == 9
    engine_pid, ipc_directory = process.stdout.splitlines()[-1].split(" ", 1)
    wait_until(lambda: not is_process_running(engine_pid))
    assert not Path(ipc_directory).exists()


def test_crash_on_the_gpu_makes_the_next_request_use_the_cpu_with_a_note(scene, slow_request, set_engine_startup_code):
    # The engine detects GPU use only through torch.cuda, so this stub simulates a GPU.
    set_engine_startup_code(
        "import os, sys, types\n"
        "if 'COSPEECH_AVOID_GPU' not in os.environ:\n"
        "    sys.modules['torch.cuda'] = types.SimpleNamespace(is_initialized=lambda: True)\n"
    )
    pending_request = client.submit_engine_request(slow_request)
    wait_until(
        lambda: (
            pending_request.poll_engine_reply()
            or (pending_request.stage == "Finding the voice" and pending_request.progress_fraction > 0)
        )
    )
    psutil.Process(client.get_engine_process_id()).kill()
    with pytest.raises(CospeechError, match="it will use the CPU"):
        pending_request.wait_for_engine_result()
    result = generate.generate_take(bpy.data.objects["Mannequin"], scene, device="cuda")
    assert compat.get_fcurves(result.actions[0])
    assert "Used the CPU" in result.notes[0]


@pytest.mark.parametrize(
    ("content", "expected_message"), [("silence", "'take' is silent"), ("corrupt", r"take\.wav is not a sound")]
)
def test_silent_or_corrupt_audio_is_reported_and_changes_nothing(actor, scene, tmp_path, content, expected_message):
    with wave.open(str(path := tmp_path / "take.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(np.random.default_rng(0).integers(-1, 2, 32_000).astype("<i2").tobytes())
    compat.get_strips(scene.sequence_editor).new_sound("take", str(path), 9, 1)
    if content == "corrupt":
        path.write_text("The recording was overwritten. " * 100)
    initial_state = actor.capture_state()
    with pytest.raises(RuntimeError, match=expected_message):
        bpy.ops.cospeech.generate(sound="take")
    assert actor.capture_state() == initial_state


def test_untrusted_blend_file_executes_no_code(scene, tmp_path, monkeypatch):
    marker_path = tmp_path / "ran"
    code = f"__import__('pathlib').Path({str(marker_path)!r}).touch()"
    for name in ("numpy.py", "torch.py", "av.py", "sitecustomize.py", "cospeech.py"):
        (tmp_path / name).write_text(code)
    bpy.data.texts.new("words.py").write(code)
    voice = next(strip for strip in compat.get_strips(scene.sequence_editor) if strip.type == "SOUND")
    voice.name = '$(touch ran)"]; `touch ran`'
    for owner in (scene, bpy.data.objects["Mannequin"], bpy.data.objects["Mannequin"].cospeech):
        owner["python"] = owner["COSPEECH_PYTHON"] = str(tmp_path / "numpy.py")
    bpy.data.objects["Mannequin"].cospeech.sound = voice.name
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "untrusted.blend"))
    monkeypatch.chdir(tmp_path)
    client.stop_engine()
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "untrusted.blend"))
    assert bpy.ops.cospeech.generate() == {"FINISHED"}
    with pytest.raises(RuntimeError, match="no speaker"):
        bpy.ops.cospeech.generate(text="words.py", speaker=code)
    assert client._engines[-1].process.args[0] == interpreter.get_engine_python()
    assert not marker_path.exists()
