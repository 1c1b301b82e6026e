"""The speed benchmark's cases in Blender, as the `bpy` module. Each runs in a new process."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .inputs import SpeedWorkload
from .measurement import (
    SpeedMeasurement,
    SpeedTarget,
    make_baseline_relative_time_limit,
    measure_median_of_repeated_runs,
    read_peak_memory_gb,
    time_function_call,
)
from .scenes import create_benchmark_scene, delete_all_takes, replace_sequencer_strips
from .stalls import STALL_TARGET, measure_longest_ui_stall_s

_REGISTER_SCRIPT = """
import bpy, sys, time
sys.dont_write_bytecode, sys.pycache_prefix = False, sys.argv[1]  # Blender caches an add-on's bytecode
start_s = time.perf_counter()
import cospeech
cospeech.register()
print("Enabled in", time.perf_counter() - start_s)
"""
_HEADLESS_SCRIPT = """
import bpy, sys, cospeech
from cospeech.cli.main import run_blender_command
cospeech.register()
bpy.ops.wm.open_mainfile(filepath=sys.argv[1])
sys.exit(run_blender_command(sys.argv[2:]))
"""


def time_generate_operator(
    workload: SpeedWorkload, model: str, device: str, rig_name: str
) -> Iterator[SpeedMeasurement]:
    """Time Generate Gestures from the click to the keys, and measure its UI stalls and the engine's memory."""
    bpy = create_benchmark_scene(rig_name)
    from ...blender_addon.engine import client
    from ...engine.requests import WarmupRequest

    armature, scene = bpy.context.object, bpy.context.scene
    prefix = f"{model}, {Path(rig_name).stem} ({len(armature.data.bones)} bones), {device}"

    def time_generation_with_new_seed() -> float:
        seed = time.time_ns() % 10**6
        elapsed_s = time_function_call(partial(bpy.ops.cospeech.generate, model=model, device=device, seed=seed))
        delete_all_takes(scene)
        return elapsed_s

    def time_generation_for_new_speech(duration_s: float, text_suffix: str = ".srt") -> float:
        replace_sequencer_strips(scene, *workload.write_audio_and_transcript_files(duration_s, text_suffix))
        return time_generation_with_new_seed()

    def make_speed_measurement(label: str, duration_s: float, elapsed_s: float, multiple: float) -> SpeedMeasurement:
        target = make_baseline_relative_time_limit(multiple) if model == "seeg" else None
        return SpeedMeasurement(f"{prefix}: {label}", duration_s, elapsed_s, target=target)

    yield make_speed_measurement("first click, engine not started", 60, time_generation_for_new_speech(60), 15)
    client.stop_engine()
    client.submit_engine_request(WarmupRequest(model, device)).wait_for_engine_result()
    yield make_speed_measurement(
        "first click, engine warmed by the open panel", 60, time_generation_for_new_speech(60), 15
    )
    for duration_s in workload.durations_s:
        for label, measure, multiple in (
            ("click to keys from subtitles", partial(time_generation_for_new_speech, duration_s), 1),
            ("click to keys from word times", partial(time_generation_for_new_speech, duration_s, ".json"), 1),
            ("another take", time_generation_with_new_seed, 0.35),
        ):
            yield make_speed_measurement(
                label, duration_s, measure_median_of_repeated_runs(measure, duration_s), multiple
            )
        if duration_s in workload.interactive_durations_s:
            stall_s = measure_longest_ui_stall_s(armature, scene, model=model, device=device)
            yield SpeedMeasurement(f"{prefix}: longest stall", duration_s, stall_s, target=STALL_TARGET)
        memory_gb = read_peak_memory_gb(client.get_engine_process_id())
        memory_target = SpeedTarget(1.5 if model == "seeg" else 2.5, 6000)
        yield SpeedMeasurement(f"{prefix}: engine's peak memory", duration_s, memory_gb, "GB", memory_target)


def time_headless_command(workload: SpeedWorkload, model: str, device: str) -> Iterator[SpeedMeasurement]:
    """Time `blender -b --command cospeech generate`, with the `bpy` module in place of the executable."""
    bpy, shot_path = create_benchmark_scene("mannequin"), workload.work_directory / "shot.blend"
    options = ["generate", "--model", model, "--device", device, "-o", workload.work_directory / "output.blend"]
    command = [sys.executable, "-c", _HEADLESS_SCRIPT, shot_path, *options]
    for duration_s in workload.durations_s:
        replace_sequencer_strips(bpy.context.scene, *workload.write_audio_and_transcript_files(duration_s))
        bpy.ops.wm.save_as_mainfile(filepath=str(shot_path))
        elapsed_s = time_function_call(partial(subprocess.run, command, check=True))
        yield SpeedMeasurement(f"{model}, `blender -b --command` from subtitles, cold, {device}", duration_s, elapsed_s)


class _LayoutStub:
    """Accepts every call and attribute of a `UILayout`, which exists only in a window."""

    def __getattr__(self, name: str) -> Any:
        return self

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        return self


def time_addon_ui(workload: SpeedWorkload) -> Iterator[SpeedMeasurement]:
    """Time the add-on's registration, and one draw of its panel with ten minutes of strips on the timeline."""

    def time_addon_registration() -> float:
        output = subprocess.check_output([sys.executable, "-c", _REGISTER_SCRIPT, workload.work_directory / "bytecode"])
        return float(output.partition(b"Enabled in")[2].split()[0])

    yield SpeedMeasurement(
        "Enabling the add-on", None, measure_median_of_repeated_runs(time_addon_registration), target=SpeedTarget(0.05)
    )
    bpy = create_benchmark_scene("mannequin")
    replace_sequencer_strips(bpy.context.scene, *workload.write_audio_and_transcript_files(600))

    def draw_panel() -> None:
        bpy.types.COSPEECH_PT_main.draw(SimpleNamespace(layout=_LayoutStub()), bpy.context)
        bpy.ops.cospeech.generate.poll()

    elapsed_s = measure_median_of_repeated_runs(partial(time_function_call, draw_panel))
    yield SpeedMeasurement("Drawing the panel, Python time only", None, elapsed_s, target=SpeedTarget(0.002))
