"""Every code example of README.md and docs/*.md runs, in a directory that holds small inputs under the examples' names.

Python blocks are executed, and shell commands are dispatched in this process. `_UNRUNNABLE_COMMANDS` lists the commands
that a test cannot run, with the reason; their arguments are still checked by the real parser.
"""

import argparse
import json
import re
import runpy
import shlex
import shutil
import sys
import tomllib
import wave
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import cospeech
import pytest
from cospeech.cli.main import main, run_blender_command
from cospeech.core.audio.decoding import read_audio
from cospeech.core.downloads import LANGUAGE_MODEL
from cospeech.core.motion import Motion
from cospeech.core.speech import SAMPLE_RATE
from cospeech.retarget.bvh import write_bvh
from cospeech.retarget.mapping.presets import load_bone_mapping_preset

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests/compatibility/format_1"
SUBTITLES = """1
00:00:00,900 --> 00:00:02,400
Hello, and welcome!

2
00:00:02,600 --> 00:00:06,100
Until yesterday, I had no idea what to do with my hands.
"""

_CODE_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_SHELL_COMMAND = re.compile(r"(\w+=\S+ )*(cospeech|blender|python3?|accelerate|pip|uv|sudo|pytest|bash)\s")
_UNRUNNABLE_COMMANDS = {
    r"cospeech compose ": "needs the motion and speech libraries, which are not in the repository",
    r"cospeech batch .*--ray": "needs a cluster; tests/batch covers it",
    r"cospeech evaluate .*--autoencoder": "needs the TED corpus and Trimodal's checkpoint",
    r"cospeech train (prompter|lexical|meanings) ": "needs a composed corpus; tests/training covers them",
    r"cospeech train (face|speakers) ": "needs the speech library, which is not in the repository",
    r"accelerate launch ": "starts several processes; tests/training covers it",
    r"blender .*--command cospeech setup": "installs the engine; `pytest -m install` covers it",
    r"python3? (quickstart|build_addon)\.py": "installs packages; `pytest -m install` covers it",
    r"python3? benchmarks/": "takes minutes, on recordings and rigs that are not in the repository",
}
_EXTERNAL_COMMAND = re.compile(r"(pip|uv|sudo|pytest|bash) |blender --command extension ")
"""Other tools' commands. Only the files and the package extras that they name are checked."""


class CodeExample(NamedTuple):
    location: str
    language: str
    source: str


class ArgumentsParsed(BaseException):
    """Stops a command after its arguments were accepted. It is no Exception, so that no command handles it."""


def collect_examples():
    for path in (REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))):
        for index, match in enumerate(_CODE_BLOCK.finditer(path.read_text("utf-8")), 1):
            indent, language, source = match.groups()
            source = re.sub(f"(?m)^{indent}", "", source)
            if language in ("bash", "shell") or (not language and _SHELL_COMMAND.match(source)):
                language = "sh"
            if language in ("python", "sh", "json", "csv"):  # the other blocks are diagrams and listings
                yield CodeExample(f"{path.stem}-{index}", language, source)


EXAMPLES = list(collect_examples())


def parametrize_examples(language):
    examples = [example for example in EXAMPLES if example.language == language]
    return pytest.mark.parametrize("example", examples, ids=[example.location for example in examples])


def write_wav(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())


@pytest.fixture(scope="session")
def input_directory(tmp_path_factory):
    """The inputs that need no Blender."""
    directory, samples = tmp_path_factory.mktemp("manual"), read_audio(FIXTURE_DIRECTORY / "line.flac")
    for name in ("line.wav", "voice/halt.wav", "jfk_inaugural.flac", "takes/intro.wav"):
        write_wav(directory / name, samples)  # the decoder goes by content, not by suffix
    for name in ("line.srt", "takes/intro.srt"):
        (directory / name).write_text(SUBTITLES)
    (directory / "jfk_inaugural.txt").write_text(" ".join(SUBTITLES.splitlines()[2::4]))
    text_option = f"--text={FIXTURE_DIRECTORY / 'line.json'}"
    assert main(["generate", str(directory / "line.wav"), text_option, "-o", str(directory / "line.npz")]) == 0
    motion = Motion.load(directory / "line.npz")
    write_bvh(motion, directory / "takes/intro.bvh")
    shutil.copytree(FIXTURE_DIRECTORY / "lines", directory / "lines")
    shutil.copy(FIXTURE_DIRECTORY / "mapping_preset.json", directory / "hero.json")
    (directory / "jobs.csv").write_text("audio,text\nline.wav,line.srt\n")
    return directory


@pytest.fixture
def work_directory(input_directory, tmp_path, monkeypatch):
    directory = shutil.copytree(input_directory, tmp_path / "work")
    monkeypatch.chdir(directory)
    return directory


def open_example_scene():
    """Open the mannequin with a voice on channels 1 and 2, subtitles, a camera and an addressee. Returns `bpy`."""
    bpy = pytest.importorskip("bpy")
    cospeech.register()
    bpy.ops.wm.open_mainfile(filepath=str(FIXTURE_DIRECTORY / "hero.blend"), load_ui=False)
    scene = bpy.context.scene
    for name, data in (("Ben", None), ("Camera", bpy.data.cameras.new("Camera"))):
        scene.collection.objects.link(bpy.data.objects.new(name, data))
    scene.camera, scene.objects["Ben"].location = scene.objects["Camera"], (1, -2, 1.5)
    scene.render.fps = 30
    for channel in (1, 2):
        scene.sequence_editor_create().strips.new_sound("Voice", str(Path("line.wav").absolute()), channel, 1)
    bpy.ops.cospeech.import_subtitles(filepath=str(FIXTURE_DIRECTORY / "line.json"))
    scene.objects["Mannequin"].name = "Ann"
    scene.frame_end, scene.render.engine, scene.render.resolution_percentage = 2, "BLENDER_WORKBENCH", 4
    return bpy


def write_blend_inputs(*names):
    bpy = open_example_scene()
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        bpy.ops.wm.save_as_mainfile(filepath=str(Path(name).absolute()), copy=True, relative_remap=False)


def parse_arguments_only(run_command):
    """Call `run_command` until its parser returns. A usage error fails the test."""
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(*arguments, **keywords):
        parse_args(*arguments, **keywords)
        raise ArgumentsParsed

    with patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop), pytest.raises(ArgumentsParsed):
        run_command()


def reduce_cospeech_arguments(arguments):
    """Shrink a command to seconds, and keep it offline."""
    overrides = json.loads((FIXTURE_DIRECTORY / "expected.json").read_bytes())["training_overrides"]
    overrides["gestran"]["backbone"] = str(FIXTURE_DIRECTORY / "backbone")
    if arguments[0] == "train":
        pytest.importorskip("matplotlib")
        target = "style" if "--from" in arguments else arguments[1]
        settings = overrides.get(target, {"batch": 4}) | {"steps": 1, "validations": 1}
        return [*arguments, *(f"--set={name}={json.dumps(value)}" for name, value in settings.items())]
    if arguments[0] == "evaluate":
        pytest.importorskip("librosa")
    if arguments[0] == "demo":
        pytest.importorskip("bpy")
        return [*arguments, "--no-video"]
    return [argument for argument in arguments if argument != "--download"]


def check_synopsis(words, capsys):
    """A synopsis such as `cospeech demo [--seed N]` is no command. Its options must appear in the help text."""
    capsys.readouterr()
    assert main([words[1], "--help"]) == 0
    help_options = re.findall(r"(?<![\w-])--?[a-z][\w-]*", capsys.readouterr().out)
    assert {word.strip("[]") for word in words if word.lstrip("[").startswith("-")} <= set(help_options)


def check_external_command(words):
    extras = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    for word in words:
        if match := re.match(r"(?:\.|cospeech)\[(.*?)\]", word):
            assert set(match[1].split(",")) <= set(extras)
        if word.endswith(".txt") or word.startswith(("tests/", ".ci/")):
            assert (REPOSITORY_ROOT / word).exists()


def run_blender_example(words):
    """Do with the `bpy` module what `blender -b FILE --command cospeech ...` does."""
    bpy = pytest.importorskip("bpy")
    cospeech.register()
    command_index = words.index("--command")
    assert words[command_index + 1] == "cospeech"
    for name in (word for word in words[:command_index] if word.endswith(".blend")):
        bpy.ops.wm.open_mainfile(filepath=str(Path(name).absolute()), load_ui=False)
    assert run_blender_command([word for word in words[command_index + 2 :] if word != "--download"]) == 0


def run_script(words):
    """Run `python SCRIPT ...` in this process."""
    try:
        with patch.object(sys, "argv", words[1:]):
            runpy.run_path(str(REPOSITORY_ROOT / words[1]), run_name="__main__")
    except ModuleNotFoundError as error:
        if error.name != "bpy":
            raise
        pytest.skip("needs bpy")


def check_unrunnable_command(words):
    if words[0] == "accelerate":
        from accelerate.commands.launch import launch_command_parser

        launch_arguments = launch_command_parser().parse_args(words[2:])
        assert launch_arguments.module
        words = [launch_arguments.training_script, *launch_arguments.training_script_args]
    if words[0] == "cospeech":
        parse_arguments_only(lambda: main(words[1:]))
    else:
        parse_arguments_only(lambda: (run_blender_example if words[0] == "blender" else run_script)(words))


def run_shell_command(words, capsys):
    command = " ".join(words)
    if _EXTERNAL_COMMAND.match(command):
        check_external_command(words)
    elif words[0] == "cospeech" and any(word.startswith("[") for word in words):
        check_synopsis(words, capsys)
    elif any(re.match(pattern, command) for pattern in _UNRUNNABLE_COMMANDS):
        check_unrunnable_command(words)
    elif words[0] == "blender":
        run_blender_example(words)
    elif words[0] == "cospeech":
        if "corpus" in words and words[1] != "prepare" and not Path("corpus").exists():
            shutil.copytree(FIXTURE_DIRECTORY / "corpus", "corpus")
        assert main(reduce_cospeech_arguments(words[1:])) == 0, command
    else:
        pytest.fail(f"No rule covers the command {command!r}. Add one to {Path(__file__).name}.")


def test_examples_of_every_language_are_found():
    assert {example.language for example in EXAMPLES} == {"python", "sh", "json", "csv"}


@parametrize_examples("python")
def test_python_example_runs(example, work_directory):
    namespace = {"cospeech": cospeech}  # examples for Blender's console, and one-liners, omit their imports
    if "bpy" in example.source:
        namespace["bpy"] = bpy = open_example_scene()
        if '"wrist.L"' in example.source:
            bpy.data.objects["Ann"].data.bones["hand.L"].name = "wrist.L"
            Path("hero.json").write_text(Path("hero.json").read_text().replace('"hand.L"', '"wrist.L"'))
    exec(compile(example.source, example.location, "exec"), namespace)


@pytest.mark.filterwarnings("ignore:n_fft=")  # the fixture corpus holds only 50 ms of audio
@parametrize_examples("sh")
def test_shell_example_runs(example, work_directory, capsys):
    commands = [shlex.split(line, comments=True) for line in example.source.replace("\\\n", "").splitlines()]
    commands = [[word for word in words if not re.fullmatch(r"[A-Z_]+=.*", word)] for words in commands if words]
    if blend_names := {"shot.blend", "hero.blend"}.intersection(word for words in commands for word in words):
        write_blend_inputs(*blend_names)
    for words in commands:
        run_shell_command(words, capsys)


@parametrize_examples("csv")
def test_job_sheet_example_runs(example, work_directory):
    if "gestran" in example.source and not LANGUAGE_MODEL.find_local_directory():
        pytest.skip("needs GesTran's language model")
    write_blend_inputs("guard.blend", "shots/sh010.blend")
    Path("jobs.csv").write_text(example.source)
    assert main(["batch", "jobs.csv"]) == 0


@parametrize_examples("json")
def test_json_example_loads(example, work_directory):
    if "bones" in json.loads(example.source):
        Path("preset.json").write_text(example.source)
        assert load_bone_mapping_preset(Path("preset.json"))
