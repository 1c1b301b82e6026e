"""The speed of the add-on's operators other than Generate Gestures."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from .inputs import SpeedWorkload
from .measurement import SpeedMeasurement, read_peak_memory_gb, time_function_call
from .scenes import create_benchmark_scene, delete_all_takes, replace_sequencer_strips

_WARM_UP_DURATION_S = 5


def _time_each_operation(bpy: Any, workload: SpeedWorkload, duration_s: float) -> Iterator[tuple[str, float]]:
    """Yield (label, seconds). Each operation that reads speech gets a recording that is in no cache."""
    from ...blender_addon import compat
    from ...blender_addon.demo.mannequin import add_mannequin

    armature, scene, operators = bpy.context.object, bpy.context.scene, bpy.ops.cospeech
    replace_sequencer_strips(scene, workload.write_audio_and_transcript_files(duration_s)[0])
    yield "click to keys with no text (transcription)", time_function_call(operators.generate)
    delete_all_takes(scene)

    replace_sequencer_strips(scene, *workload.write_audio_and_transcript_files(duration_s))
    operators.generate()
    export_path = workload.work_directory / "export.glb"
    yield "export to glTF", time_function_call(partial(operators.export, filepath=str(export_path), overwrite=True))
    text_strips = [strip for strip in compat.get_strips(scene.sequence_editor) if strip.type == "TEXT"]
    text_strips[len(text_strips) // 2].text += " [shrug]"
    yield "Update Take after an edit to one subtitle", time_function_call(operators.update_take)
    delete_all_takes(scene)

    replace_sequencer_strips(scene, *workload.write_audio_and_transcript_files(duration_s))
    yield "Detect Speakers", time_function_call(partial(operators.detect_speakers, speaker_count=2))

    replace_sequencer_strips(scene, *workload.write_audio_and_transcript_files(duration_s))
    text_strips = [strip for strip in compat.get_strips(scene.sequence_editor) if strip.type == "TEXT"]
    for index, strip in enumerate(text_strips):
        strip.text = f"{('ANN', 'BOB')[index % 2]}: {strip.text}"
    listener = add_mannequin(scene.collection)
    armature.cospeech.speaker, listener.cospeech.speaker = "ANN", "BOB"
    yield "dialogue of two characters, from subtitles", time_function_call(operators.generate_dialogue)
    delete_all_takes(scene)
    bpy.data.batch_remove([listener, *listener.children_recursive])
    armature.cospeech.speaker, bpy.context.view_layer.objects.active = "", armature


def time_other_operators(workload: SpeedWorkload) -> Iterator[SpeedMeasurement]:
    """Time transcription, export, Update Take, speaker detection and dialogue once each, with a warm engine."""
    bpy = create_benchmark_scene("mannequin")
    from ...blender_addon.engine import client

    list(_time_each_operation(bpy, workload, _WARM_UP_DURATION_S))
    for duration_s in workload.interactive_durations_s:
        for label, elapsed_s in _time_each_operation(bpy, workload, duration_s):
            yield SpeedMeasurement(f"seeg, mannequin: {label}", duration_s, elapsed_s)
        memory_gb = read_peak_memory_gb(client.get_engine_process_id())
        yield SpeedMeasurement("seeg, mannequin: engine's peak memory in these operations", duration_s, memory_gb, "GB")
