from dataclasses import fields
from pathlib import Path

import cospeech
import numpy as np
import pytest
from cospeech.cli.main import main
from cospeech.core.direction import Direction
from cospeech.core.models.pack import Pack
from cospeech.core.motion import Motion
from cospeech.core.settings import SETTING_NAMES
from cospeech.engine import pipeline

AUDIO = Path(cospeech.__file__).with_name("blender_addon") / "demo" / "demo_line.ogg"
TEXT = AUDIO.with_suffix(".json")


@pytest.fixture
def submitted_jobs(monkeypatch):
    """Record the jobs that reach the pipeline."""
    recorded_jobs, original_run = [], pipeline.run
    monkeypatch.setattr(pipeline, "run", lambda jobs, *args: recorded_jobs.extend(jobs) or original_run(jobs, *args))
    return recorded_jobs


def test_command_and_python_api_give_the_same_motion_for_the_same_seed(tmp_path, capsys):
    output = tmp_path / "new directory" / "é.npz"
    style = list(Pack.load_model_pack_manifest("seeg").styles)[-1]
    options = ["--text", str(TEXT), "--style", style.lower(), "--seed", "4", "--energy", "-0.5", "-o", str(output)]
    assert main(["generate", str(AUDIO), *options]) == 0
    assert str(output) in capsys.readouterr().out
    motion = cospeech.generate(AUDIO, TEXT, style=style, seed=4, energy=-0.5)
    assert Motion.load(output).vectors == pytest.approx(motion.vectors, abs=1e-6)
    assert motion.words[0].text == "Hello,"
    assert (
        np.abs(cospeech.generate(AUDIO, TEXT, style=style, seed=5, energy=-0.5).vectors - motion.vectors).max() > 0.05
    )


def test_command_passes_the_direction_and_writes_bvh(tmp_path, submitted_jobs):
    options = ["--tag", "Shrug@2.5", "--tag", "rest@4-9", "--turn", "90", "-o", str(tmp_path / "line.BVH")]
    assert main(["generate", str(AUDIO), "--text", str(TEXT), *options]) == 0
    assert (tmp_path / "line.BVH").read_text().startswith("HIERARCHY")
    direction = submitted_jobs[0].direction
    assert [(tag.name, tag.start_s, tag.end_s) for tag in direction.tags] == [("shrug", 2.5, 2.5), ("rest", 4, 9)]
    assert direction.turn_rad == pytest.approx(np.pi / 2)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        (["absent.wav"], 1, "absent.wav"),
        ([str(AUDIO), "--text", "absent.srt"], 1, "absent.srt"),
        ([str(AUDIO), "--style", "Nobody"], 1, "no style 'Nobody'"),
        ([str(AUDIO), "--model", "nothing"], 1, "no model 'nothing'"),
        ([str(AUDIO), "--text", str(TEXT), "--speaker", "Ann"], 1, "no speaker 'Ann'"),
        ([str(AUDIO), "--energy", "nan"], 2, "not a number from -1 to 1"),
        ([str(AUDIO), "--tag", "shrug"], 2, "needs a time"),
        ([str(AUDIO), "-o", "line.fbx"], 2, ".npz or .bvh"),
    ],
)
def test_failed_command_reports_the_cause_and_keeps_the_previous_output(
    tmp_path, capsys, arguments, exit_code, expected_message
):
    (output := tmp_path / "line.npz").write_text("earlier")
    assert main(["generate", "-o", str(output), *arguments]) == exit_code
    assert expected_message in capsys.readouterr().err
    assert output.read_text() == "earlier"


def test_styles_are_listed_with_the_default_first(capsys):
    assert main(["styles"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(
        Pack.load_model_pack_manifest("seeg").styles
    )


def test_every_direction_setting_has_a_flag(tmp_path, submitted_jobs):
    first_style, second_style = list(Pack.load_model_pack_manifest("seeg").styles)[:2]
    values = {"style": first_style, "blend_style": second_style, "blend": 0.25, "seed": -3, "temperature": 0.0}
    values |= {"energy": 0.5, "width": -0.5, "handedness": 1.0}
    assert {*values, "lower_body"} == {field.name for field in fields(Direction)} & set(SETTING_NAMES)
    options = [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
    options.append("--no-lower-body")
    values["lower_body"] = False
    assert main(["generate", str(AUDIO), "--text", str(TEXT), "-o", str(tmp_path / "line.npz"), *options]) == 0
    assert vars(submitted_jobs[0].direction).items() >= values.items()
