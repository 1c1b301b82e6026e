"""The built zip in a real Blender, from installing it to a batch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cospeech.core.downloads import ALIGNER_MODEL

pytestmark = pytest.mark.install


def test_zip_installs_sets_up_its_engine_and_generates(shared, checkout, wheels, tmp_path):
    home = tmp_path / "Zoë's Blender"
    home.mkdir()
    shutil.copytree(ALIGNER_MODEL.download_missing_model_files(), tmp_path / "models" / ALIGNER_MODEL.name)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("COSPEECH_")} | {
        "BLENDER_USER_RESOURCES": str(home),
        "BLENDER_BINDS": sys.base_prefix,
        "COSPEECH_WHEELS": str(wheels),
        "COSPEECH_MODELS": str(tmp_path / "models"),
        "COSPEECH_BASE_PYTHON": str(Path(sys.base_prefix, "bin/python3")),  # the wheels are built for this one
    }

    def run_blender(*arguments, expected_code=0):
        command = [shared / "tools/blender", *arguments]
        process = subprocess.run(["bash", *command], cwd=tmp_path, env=environment, capture_output=True, timeout=900)
        output = (process.stdout + process.stderr).decode(errors="replace")
        assert process.returncode == expected_code, output
        assert "Traceback" not in output
        return output

    build_command = [sys.executable, checkout / "build_addon.py", "--platform", "linux-x64", "-o", tmp_path]
    subprocess.run(build_command, check=True)
    [archive] = tmp_path.glob("*.zip")
    run_blender("--command", "extension", "validate", archive)
    run_blender("--command", "extension", "install-file", "--repo", "user_default", "--enable", archive)
    create_shot_script = (
        "import bpy; bpy.ops.cospeech.add_demo_character(); bpy.ops.wm.save_as_mainfile(filepath='shot.blend')"
    )
    run_blender("-b", "--python-exit-code", "1", "--python-expr", create_shot_script)
    generate_arguments = ("-b", "shot.blend", "--command", "cospeech", "generate", "-o", "take.blend", "-o", "take.fbx")
    assert "Set up engine" in run_blender(*generate_arguments, expected_code=1)

    run_blender("-b", "--command", "cospeech", "setup")
    assert f"Engine: {home}" in run_blender("-b", "--command", "cospeech", "doctor")
    run_blender(*generate_arguments)
    assert_motion_script = (
        "import bpy; bones = bpy.context.scene.objects['Mannequin'].pose.bones;"
        "poses = [(bpy.context.scene.frame_set(f), [b.head.copy() for b in bones])[1] for f in range(1, 400, 20)];"
        "assert max((a - b).length for pose in poses for a, b in zip(pose, poses[0])) > 0.1"
    )
    run_blender("-b", "take.blend", "--python-exit-code", "1", "--python-expr", assert_motion_script)
    (tmp_path / "lines").mkdir()
    shutil.copy(checkout / "blender_addon/demo/demo_line.ogg", tmp_path / "lines/hello.ogg")
    assert "1 made" in run_blender("-b", "shot.blend", "--command", "cospeech", "batch", "lines", "--format", "glb")
    assert (tmp_path / "lines/gestures/hello.glb").read_bytes().startswith(b"glTF")

    run_blender("-b", "--command", "cospeech", "setup", "--remove")
    assert not any(home.rglob("torch"))
