"""`cospeech batch` with a character, and `blender --command cospeech generate`."""

import csv
import json
import math
import struct
import wave

import bpy
import cospeech
import numpy as np
import pytest
from cospeech.blender_addon import compat
from cospeech.blender_addon.batch import shots
from cospeech.blender_addon.demo import demo_scene
from cospeech.blender_addon.rig import mapping
from cospeech.cli.main import main, run_blender_command

TRANSCRIPT = json.dumps(
    {"segments": [{"start": 0.2, "end": 1.2, "text": "No!", "words": [{"word": "No!", "start": 0.2, "end": 1.2}]}]}
)


@pytest.fixture
def lines_directory(tmp_path):
    directory = tmp_path / "lines é"
    directory.mkdir()
    times = np.arange(24000) / 16000
    for name, pitch in (("greet", 120), ("refuse", 150), ("warn", 190)):
        voice = (times * pitch % 1 - 0.5) * np.sin(times * pitch / 12).clip(0) * 20000
        with wave.open(str(directory / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(voice.astype(np.int16).tobytes())
        (directory / f"{name}.json").write_text(TRANSCRIPT)
    return directory


@pytest.fixture
def character_path(tmp_path):
    """The mannequin with its demo line, and an idle action with a bent back, a raised arm and a bent leg."""
    bpy.ops.wm.read_homefile(use_empty=True)
    cospeech.register()
    armature = demo_scene.add_demo_character(bpy.context.scene)
    bpy.data.batch_remove(list(bpy.data.actions))  # the camera's cuts
    bones = mapping.get_bone_map(armature)
    leg = next(bone for bone in armature.pose.bones[bones.hips].children if bone.name != bones.spine[0])
    for name, half_angle in (
        (bones.spine[0], 0.15),
        (bones.left.forearm, 0.5),
        (bones.left.upper_arm, 0.2),
        (leg.name, 0.3),
    ):
        armature.pose.bones[name].rotation_quaternion = (math.cos(half_angle), math.sin(half_angle), 0, 0)
        armature.pose.bones[name].keyframe_insert("rotation_quaternion", frame=1)
    idle = armature.animation_data.action
    idle.name, idle.use_fake_user, armature.animation_data.action = "Idle", True, None
    for bone in armature.pose.bones:
        bone.matrix_basis.identity()
    shots.save_blend_copy(tmp_path / "hero.blend")
    return tmp_path / "hero.blend"


def run_batch(*arguments):
    return main(["batch", *map(str, arguments)])


def read_report(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def read_statuses(output):
    return [row["status"] for row in read_report(output.with_suffix(".report.csv")).values()]


def sample_poses(action=None, frames=None, names=None):
    """Return the evaluated world matrices, frames x bones x 4 x 4."""
    armature, matrices = shots.find_armature(""), []
    if action:
        compat.assign_action(armature, bpy.data.actions[action])
    first, last = map(round, armature.animation_data.action.frame_range)
    for frame in frames or range(first, last + 1):
        bpy.context.scene.frame_set(frame)
        bones = [armature.pose.bones[name] for name in names] if names else armature.pose.bones
        matrices.append([armature.matrix_world @ bone.matrix for bone in bones])
    return np.array(matrices)


def read_gltf_json(path):
    content = path.read_bytes()
    return json.loads(content[20 : 20 + struct.unpack_from("<I", content, 12)[0]] if path.suffix == ".glb" else content)


def test_lines_become_actions_that_start_and_end_on_the_idle_pose(character_path, lines_directory, tmp_path):
    original_bytes, output = character_path.read_bytes(), tmp_path / "out/lines.blend"
    assert (
        run_batch(
            lines_directory,
            "--blend",
            character_path,
            "--idle",
            "Idle",
            "--lead-in",
            "0.26",
            "--tail",
            "1",
            "-o",
            output,
        )
        == 0
    )
    assert character_path.read_bytes() == original_bytes
    for name, row in read_report(tmp_path / "out/lines.report.csv").items():
        shots.open_blend_file(output)
        assert bpy.data.actions[name].use_fake_user
        clip = sample_poses(name)
        shots.open_blend_file(character_path)
        np.testing.assert_allclose(clip[[0, -1]], sample_poses("Idle", [1, 1]), atol=1e-4)
        assert np.abs(clip - clip[0])[..., 3].max() > 0.03
        assert (
            np.linalg.norm(np.diff(clip[..., 3], axis=0), axis=-1)[[0, -1]].max() < 0.02
        )  # No discontinuity at either end.
        assert float(row["audio_offset_s"]) == 6 / 24
        assert int(row["frames"]) == len(clip) == pytest.approx((0.25 + 1.5 + 1) * 24, abs=3)


def test_rerun_never_overwrites_an_edited_action(character_path, lines_directory, tmp_path):
    output = tmp_path / "lines.blend"
    run_batch(lines_directory, "--blend", character_path, "-o", output)
    output_bytes = output.read_bytes()
    run_batch(lines_directory, "--blend", character_path, "-o", output)
    assert (read_statuses(output), output.read_bytes()) == (["skipped"] * 3, output_bytes)

    shots.open_blend_file(output)
    compat.get_fcurves(bpy.data.actions["refuse"])[0].keyframe_points[1].co.y += 0.1
    edited, first = sample_poses("refuse"), sample_poses("warn")
    bpy.data.objects.new("The animator's prop", None).use_fake_user = True
    bpy.ops.wm.save_mainfile()
    run_batch(lines_directory, "--blend", character_path, "-o", output)
    assert read_statuses(output) == ["skipped", "kept", "skipped"]
    for seed in (1, 2):
        assert run_batch(lines_directory, "--blend", character_path, "-o", output, "--seed", seed, "--overwrite") == 0
        assert read_statuses(output) == ["made", "kept", "made"]

    shots.open_blend_file(output)
    assert sorted(bpy.data.actions.keys()) == ["Idle", "greet", "refuse", "warn"]
    assert "The animator's prop" in bpy.data.objects
    assert np.abs(sample_poses() - first).max() > 0.01  # The new action replaces the old one on the armature.
    np.testing.assert_array_equal(sample_poses("refuse"), edited)


def test_library_is_rebuilt_from_a_changed_character_and_keeps_earlier_actions(
    character_path, lines_directory, tmp_path
):
    output = tmp_path / "lines.blend"
    run_batch(lines_directory, "--blend", character_path, "-o", output)
    (lines_directory / "warn.wav").rename(lines_directory / "Idle.wav")
    (lines_directory / "warn.json").rename(lines_directory / "Idle.json")
    shots.open_blend_file(character_path)
    bpy.data.objects.new("Hat", None).use_fake_user = True
    bpy.ops.wm.save_mainfile()
    run_batch(lines_directory, "--blend", character_path, "-o", output)
    assert read_statuses(output) == ["kept", "skipped", "skipped"]
    shots.open_blend_file(output)
    assert "Hat" in bpy.data.objects
    assert sorted(bpy.data.actions.keys()) == ["Idle", "greet", "refuse", "warn"]
    assert not bpy.data.libraries


def test_character_file_is_written_only_with_overwrite(character_path, lines_directory):
    original_bytes = character_path.read_bytes()
    assert run_batch(lines_directory, "--blend", character_path, "-o", character_path) == 1
    assert run_batch(lines_directory, "--blend", character_path, "-o", character_path, "--overwrite", "--dry-run") == 0
    assert character_path.read_bytes() == original_bytes
    assert run_batch(lines_directory, "--blend", character_path, "-o", character_path, "--overwrite") == 0
    shots.open_blend_file(character_path)
    assert "greet" in bpy.data.actions


def test_control_rig_exports_its_deform_bones_as_one_tree(shared, lines_directory):
    rig = shared / "cases/rigs/rigify_control_mpfb.blend"
    rows = [f"warn.wav,warn.json,warn.{suffix}" for suffix in ("blend", "fbx", "glb", "bvh")]
    (lines_directory / "jobs.csv").write_text("\n".join(["audio,text,output", *rows]))
    assert run_batch(lines_directory / "jobs.csv", "--blend", rig) == 0
    shots.open_blend_file(lines_directory / "warn.blend")
    deform_bones = {bone.name for bone in shots.find_armature("").data.bones if bone.use_deform}
    bone_names = ["DEF-hand.L", "DEF-f_index.03.R", "DEF-spine.006"]
    expected = sample_poses(names=bone_names)[..., :3, 3]
    np.testing.assert_allclose(expected[0], expected[-1], atol=1e-4)

    importers = {"fbx": bpy.ops.import_scene.fbx, "glb": bpy.ops.import_scene.gltf, "bvh": bpy.ops.import_anim.bvh}
    for suffix, importer in importers.items():
        bpy.ops.wm.read_homefile(use_empty=True)
        importer(filepath=str(lines_directory / f"warn.{suffix}"))
        bones = shots.find_armature("").data.bones
        assert set(bones.keys()) == deform_bones
        assert [bone.name for bone in bones if not bone.parent] == ["DEF-spine"]
        assert bones["DEF-shoulder.L"] in bones["DEF-hand.L"].parent_recursive
        assert [action.name.split("|")[-1] for action in bpy.data.actions] == ["warn"]
        np.testing.assert_allclose(sample_poses(names=bone_names)[..., :3, 3], expected, atol=5e-3, err_msg=suffix)


def test_armature_in_rest_position_exports_its_motion(character_path, lines_directory, tmp_path):
    shots.find_armature("").data.pose_position = "REST"
    shots.save_blend_copy(character_path)
    (lines_directory / "jobs.csv").write_text("audio,text,output\nwarn.wav,warn.json,warn.bvh")
    assert run_batch(lines_directory / "jobs.csv", "--blend", character_path) == 0
    assert len(set((lines_directory / "warn.bvh").read_text().partition("Frame Time")[2].splitlines())) > 20


def test_shots_use_their_timelines_and_fail_independently(character_path, lines_directory, tmp_path):
    (tmp_path / "cut off.blend").write_bytes(character_path.read_bytes()[:300])
    rows = ["a,hero.blend,,out/a.blend", "b,cut off.blend,,out/b.blend", "c,hero.blend,Nobody,out/c.blend"]
    (tmp_path / "shots.csv").write_text("\n".join(["name,blend,armature,output", *rows]))
    assert run_batch(tmp_path / "shots.csv") == 1
    valid_row, truncated_row, unknown_armature_row = read_report(tmp_path / "report.csv").values()
    assert (
        valid_row["status"],
        "Cannot open" in truncated_row["message"],
        "called 'Nobody'" in unknown_armature_row["message"],
    ) == ("made", True, True)
    assert [path.name for path in (tmp_path / "out").glob("*.blend*")] == ["a.blend"]
    shots.open_blend_file(tmp_path / "out/a.blend")
    assert np.ptp(sample_poses(frames=range(1, 400, 20))[..., 3], axis=0).max() > 0.1


def test_shot_uses_text_from_its_row_and_a_dry_run_reports_an_unknown_style(character_path, tmp_path):
    (sheet := tmp_path / "jobs.csv").write_text(
        'name,blend,text,style\na,hero.blend,"Halt, who goes?",\nb,hero.blend,,Nope\n'
    )
    assert run_batch(sheet, "--dry-run", "--style", "Nope") == 1
    run_batch(sheet, "-o", tmp_path / "out")
    assert [row["status"] for row in read_report(tmp_path / "out/report.csv").values()] == ["made", "failed"]


def test_lines_are_regenerated_when_a_linked_file_changes(character_path, lines_directory, tmp_path):
    prop = bpy.data.objects.new("Prop", None)
    bpy.data.libraries.write(str(library := tmp_path / "props.blend"), {prop})
    with bpy.data.libraries.load(str(library), link=True) as (_, destination):
        destination.objects = ["Prop"]
    bpy.context.scene.collection.objects.link(destination.objects[0])
    shots.save_blend_copy(character_path)

    def rerun_batch():
        run_batch(lines_directory, "--blend", character_path, "--format", "npz", "-o", tmp_path / "out")
        return {row["status"] for row in read_report(tmp_path / "out/report.csv").values()}

    assert [rerun_batch(), rerun_batch()] == [{"made"}, {"skipped"}]
    library.write_bytes(library.read_bytes() + bytes(8))
    assert rerun_batch() == {"made"}


def test_opening_a_file_does_not_run_its_scripts(character_path, lines_directory, tmp_path):
    shots.open_blend_file(character_path)
    script = bpy.data.texts.new("start.py")
    script.write(f"open({str(tmp_path / 'ran')!r}, 'w')")
    script.use_module = True
    bpy.ops.wm.save_mainfile()
    assert run_batch(lines_directory, "--blend", character_path, "--dry-run") == 0
    assert not (tmp_path / "ran").exists()


def test_blender_command_saves_exports_and_renders_with_its_settings(character_path, tmp_path):
    original_bytes = character_path.read_bytes()
    shots.open_blend_file(character_path)
    scene = bpy.context.scene
    scene.frame_end, scene.render.engine, scene.render.resolution_percentage = 4, "BLENDER_WORKBENCH", 4
    outputs = [tmp_path / "out" / f"take.{suffix}" for suffix in ("gltf", "blend", "fbx", "bvh", "mp4")]
    options = ["--seed", "5", "--energy", "-0.5", "--no-fingers", "--subtitles"]
    assert run_blender_command(["generate", *options, *(f"--output={path}" for path in outputs)]) == 0
    assert character_path.read_bytes() == original_bytes
    assert sorted((tmp_path / "out").glob("[!.]*")) == sorted(outputs)
    assert [animation["name"] for animation in read_gltf_json(outputs[0])["animations"]] == ["take"]
    assert read_gltf_json(outputs[0])["meshes"]
    assert "Frames: 4\n" in outputs[3].read_text()
    assert all(codec in outputs[4].read_bytes() for codec in (b"avc1", b"mp4a"))
    shots.open_blend_file(outputs[1])
    [take] = shots.find_armature("").cospeech.takes
    assert json.loads(take.settings).items() >= {"seed": 5, "energy": -0.5, "fingers": False}.items()
    bpy.ops.wm.save_mainfile(compress=True)
    edited_bytes = outputs[1].read_bytes()
    shots.open_blend_file(character_path)
    assert run_blender_command(["generate", f"--output={outputs[1]}"]) == 1
    assert outputs[1].read_bytes() == edited_bytes


@pytest.mark.parametrize(
    ("options", "exit_code", "expected_message"),
    [
        ([], 1, "--overwrite"),
        (["-o", "hero.blend"], 1, "--overwrite"),
        (["-o", "out.blend", "--armature", "Nobody"], 1, "no armature called"),
        (["-o", "out.blend", "--style", "Operatic"], 1, "no style"),
        (["-o", "out.blend", "--audio", "absent.wav"], 1, "absent.wav"),
        (["-o", "out.blend", "--energy", "3"], 2, "from -1 to 1"),
        (["-o", "out.obj"], 2, "must end in"),
    ],
)
def test_failed_blender_command_reports_the_cause_and_writes_nothing(
    options, exit_code, expected_message, character_path, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    original_bytes = character_path.read_bytes()
    shots.open_blend_file(character_path)
    assert run_blender_command(["generate", *options]) == exit_code
    assert expected_message in capsys.readouterr().err
    assert (list(tmp_path.iterdir()), character_path.read_bytes()) == ([character_path], original_bytes)
