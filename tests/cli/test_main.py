import io
import subprocess
import sys
from types import ModuleType

import pytest
from cospeech.cli.main import dispatch_cli_subcommand, main
from cospeech.core.errors import CospeechError
from cospeech.core.models import pack
from cospeech.engine import diagnostics


def dispatch_action(action):
    module = ModuleType("job", "Do it.")
    module.add_arguments, module.run_command = lambda parser: None, lambda arguments: action()
    return dispatch_cli_subcommand("cospeech", {"job": module}, ["job"])


def make_failing_action(error):
    def action():
        raise error

    return action


def test_help_lists_the_commands_without_importing_numpy_or_bpy():
    code = (
        "import sys; from cospeech.cli.main import main; main(['--help']); print({'numpy', 'bpy'} & set(sys.modules))"
    )
    stdout = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    for name in ("batch", "compose", "demo", "doctor", "evaluate", "generate", "prepare", "styles", "train"):
        assert f"\n    {name} " in stdout
    assert stdout.endswith("set()\n")


@pytest.mark.parametrize(
    ("error", "expected_code", "message"),
    [
        (CospeechError("No sound.\nAdd one."), 1, "cospeech: No sound. Add one.\n"),
        (
            OSError(28, "No space left on device", "out.npz"),
            1,
            "cospeech: Cannot write out.npz: the disk is full. Free some space and try again.\n",
        ),
        (KeyboardInterrupt(), 130, "\n"),
    ],
)
def test_error_becomes_one_line_and_an_exit_code(error, expected_code, message, capsys):
    assert dispatch_action(make_failing_action(error)) == expected_code
    assert capsys.readouterr().err == message


def test_unencodable_output_does_not_abort_the_command(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(log := io.BytesIO(), "ascii"))
    assert dispatch_action(lambda: print("Zoë", flush=True)) == 0
    assert log.getvalue().startswith(b"Zo")


def test_missing_package_is_named(capsys):
    assert dispatch_action(lambda: __import__("no_such_extra")) == 1
    assert "'no_such_extra'" in capsys.readouterr().err


@pytest.mark.parametrize("argv", [[], ["dance"], ["batch"], ["batch", "lines", "--shard", "0/4"]])
def test_usage_error_exits_with_2(argv):
    assert main(argv) == 2


def test_doctor_accepts_a_working_installation(capsys):
    assert main(["doctor"]) == 0
    stdout = capsys.readouterr().out
    assert all(subject in stdout for subject in ("torch: 2.", "Device: ", "Pack seeg: ", "Pack gestran: "))


def test_doctor_reports_truncated_weights(tmp_path, monkeypatch, capsys):
    (tmp_path / "seeg").mkdir()
    (tmp_path / "seeg/pack.json").write_bytes((pack.BUNDLED_PACKS_DIRECTORY / "seeg/pack.json").read_bytes())
    for weights in (pack.BUNDLED_PACKS_DIRECTORY / "seeg").glob("*.safetensors"):
        (tmp_path / "seeg" / weights.name).write_bytes(weights.read_bytes()[:-100])
    monkeypatch.setattr(pack, "BUNDLED_PACKS_DIRECTORY", tmp_path)
    assert main(["doctor"]) == 1
    assert "FAIL Pack seeg" in capsys.readouterr().out


def test_doctor_gives_a_remedy_for_a_library_that_fails_to_import(monkeypatch):
    monkeypatch.setitem(sys.modules, "praatio", None)
    [fatal_result] = [
        result for result in diagnostics.DiagnosticsRequest("Press Repair.").execute_request() if result.is_fatal
    ]
    assert (fatal_result.subject, fatal_result.remedy) == ("praatio", "Press Repair.")


def test_doctor_explains_an_unused_nvidia_gpu(monkeypatch):
    monkeypatch.setattr(diagnostics, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", None)
    [device] = [
        result
        for result in diagnostics.DiagnosticsRequest("Press Repair.").execute_request()
        if result.subject == "Device"
    ]
    assert "without CUDA" in device.state
    assert device.remedy == "Press Repair."
