"""How long a generation blocks Blender's interface, for the inputs that block it longest."""

import time
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .inputs import SpeedWorkload
from .measurement import SpeedMeasurement, SpeedTarget
from .scenes import create_benchmark_scene, delete_all_takes, replace_sequencer_strips

STALL_TARGET = SpeedTarget(0.1, 60)
_REDRAW_INTERVAL_S = 0.02


def measure_longest_ui_stall_s(armature: Any, scene: Any, **settings: Any) -> float:
    """Return the duration of the longest step that the modal operator runs between two redraws."""
    from ...blender_addon.generation.generate import generate_take_in_steps

    steps, longest_s = generate_take_in_steps(armature, scene, **settings), 0.0
    while True:
        start_s = time.perf_counter()
        step = next(steps, None)
        longest_s = max(longest_s, time.perf_counter() - start_s)
        if step is None:
            delete_all_takes(scene)
            return longest_s
        time.sleep(_REDRAW_INTERVAL_S * step.is_waiting)


def _convert_wav_to_48_khz_stereo(path: Path) -> None:
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, 48_000, 0, "NONE", ""))
        file.writeframes(samples.repeat(6).tobytes())


def _retime_sound_strip(bpy: Any, strip: Any) -> None:
    window, scene = bpy.context.window_manager.windows[0], bpy.context.scene
    area = window.screen.areas[0]
    area.type, strip.select, scene.sequence_editor.active_strip = "SEQUENCE_EDITOR", True, strip
    if hasattr(window.workspace, "sequencer_scene"):
        window.workspace.sequencer_scene = scene
    with bpy.context.temp_override(window=window, area=area, region=area.regions[-1]):
        bpy.ops.sequencer.retiming_segment_speed_set(speed=110)


def time_sound_strip_stalls(workload: SpeedWorkload) -> Iterator[SpeedMeasurement]:
    """Measure the longest stall with a packed and with a retimed recording, each 48 kHz stereo and without text."""
    bpy = create_benchmark_scene("mannequin")
    armature, scene = bpy.context.object, bpy.context.scene
    replace_sequencer_strips(scene, workload.write_audio_and_transcript_files(5)[0])
    measure_longest_ui_stall_s(armature, scene, text="None")  # imports the add-on's modules
    for duration_s in workload.interactive_durations_s:
        for label in ("a packed WAV", "a retimed strip"):
            _convert_wav_to_48_khz_stereo(audio_path := workload.write_audio_and_transcript_files(duration_s)[0])
            strip = replace_sequencer_strips(scene, audio_path)
            if label == "a packed WAV":
                strip.sound.pack()
            else:
                _retime_sound_strip(bpy, strip)
            stall_s = measure_longest_ui_stall_s(armature, scene, text="None")
            yield SpeedMeasurement(f"Longest stall, {label}", duration_s, stall_s, target=STALL_TARGET)


def time_first_probe_stall(workload: SpeedWorkload, rig_name: str) -> Iterator[SpeedMeasurement]:
    """Measure the longest stall of a rig's first generation, which probes its controls."""
    bpy = create_benchmark_scene(rig_name)
    armature, scene = bpy.context.object, bpy.context.scene
    replace_sequencer_strips(scene, *workload.write_audio_and_transcript_files(60))
    label = f"Longest stall, first generation on {Path(rig_name).stem} ({len(armature.data.bones)} bones)"
    yield SpeedMeasurement(label, 60, measure_longest_ui_stall_s(armature, scene), target=STALL_TARGET)
