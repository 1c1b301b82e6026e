"""The speed benchmark's cases that need no Blender. Each runs in a new process."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from ... import generate
from .inputs import SpeedWorkload
from .measurement import (
    BASELINE_DURATION_S,
    SpeedMeasurement,
    SpeedTarget,
    make_baseline_relative_time_limit,
    measure_median_of_repeated_runs,
    time_function_call,
)

_BATCH_LINE_DURATION_S = 3.0
_INFERENCE_TARGETS = {
    ("seeg", "cpu"): make_baseline_relative_time_limit(0.5),
    ("gestran", "cpu"): make_baseline_relative_time_limit(4),
    ("seeg", "cuda"): SpeedTarget(0.03, 60),
    ("gestran", "cuda"): SpeedTarget(0.3, 60),
}


def time_baseline_network(workload: SpeedWorkload) -> Iterator[SpeedMeasurement]:
    """Time the reference network that the relative targets are multiples of."""
    import torch

    from .trimodal import TrimodalGenerator

    samples = torch.from_numpy(workload.make_uncached_speech(BASELINE_DURATION_S).samples)
    run_inference = partial(TrimodalGenerator().eval().generate_poses_window_by_window, samples)
    run_inference()
    elapsed_s = measure_median_of_repeated_runs(partial(time_function_call, run_inference))
    yield SpeedMeasurement(
        "Baseline: Trimodal's architecture, one window at a time, cpu", BASELINE_DURATION_S, elapsed_s
    )


def time_inference(workload: SpeedWorkload, model: str, device: str) -> Iterator[SpeedMeasurement]:
    """Time a loaded model on decoded samples and timed words."""
    from ...core.direction import Direction
    from ...core.models.generation import generate_motions
    from ...core.models.loading import load_model

    loaded_model, label = load_model(model, device), f"{model}, samples and timed words to Motion, {device}"
    for duration_s in workload.durations_s:
        speech = workload.make_uncached_speech(duration_s)
        run_inference = partial(generate_motions, loaded_model, [speech], [Direction()])
        if duration_s <= 60 or device == "cuda":
            run_inference()  # warm-up
        elapsed_s = measure_median_of_repeated_runs(partial(time_function_call, run_inference), duration_s)
        yield SpeedMeasurement(label, duration_s, elapsed_s, target=_INFERENCE_TARGETS.get((model, device)))


def time_python_api(workload: SpeedWorkload, model: str, device: str) -> Iterator[SpeedMeasurement]:
    """Time `cospeech.generate` on new files, after one call has loaded the models."""

    def time_generation_for_new_speech(duration_s: float) -> float:
        return time_function_call(
            partial(generate, *workload.write_audio_and_transcript_files(duration_s), model, device=device)
        )

    time_generation_for_new_speech(5)
    for duration_s in workload.durations_s:
        elapsed_s = measure_median_of_repeated_runs(partial(time_generation_for_new_speech, duration_s), duration_s)
        yield SpeedMeasurement(f"{model}, `cospeech.generate` from subtitles, warm, {device}", duration_s, elapsed_s)


def _time_subprocess(*arguments: object) -> float:
    command = [sys.executable, "-m", "cospeech", *map(str, arguments)]
    return time_function_call(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))


def _time_generate_subprocess(workload: SpeedWorkload, duration_s: float, *options: str, suffix: str = ".srt") -> float:
    audio_path, text_path = workload.write_audio_and_transcript_files(duration_s, suffix)
    output_path = workload.work_directory / "output.npz"
    return _time_subprocess("generate", audio_path, "--text", text_path, "-o", output_path, *options)


def time_generate_command(workload: SpeedWorkload, model: str, device: str) -> Iterator[SpeedMeasurement]:
    """Time `cospeech generate`, including the interpreter's start and the imports, and compare it with torch's."""
    import_torch = partial(subprocess.run, [sys.executable, "-c", "import torch"], check=True)
    import_s = measure_median_of_repeated_runs(partial(time_function_call, import_torch))
    yield SpeedMeasurement('`python -c "import torch"`', None, import_s)
    label = f"{model}, `cospeech generate` from a script, cold, {device}"
    for duration_s in workload.durations_s:
        measure = partial(
            _time_generate_subprocess, workload, duration_s, "--model", model, "--device", device, suffix=".txt"
        )
        elapsed_s = measure_median_of_repeated_runs(measure, duration_s)
        yield SpeedMeasurement(label, duration_s, elapsed_s)
        if duration_s == BASELINE_DURATION_S:
            target = SpeedTarget(2.5) if model == "seeg" else None
            yield SpeedMeasurement(
                f"{label}: 60 s, relative to `import torch`", None, elapsed_s / import_s, "x", target
            )


def time_batch_command(workload: SpeedWorkload, model: str, device: str) -> Iterator[SpeedMeasurement]:
    """Time `cospeech batch` on short lines, and compare it with one recording of the same total duration."""
    options, name, line_count = ("--model", model, "--device", device), f"{model} {device}", workload.batch_line_count
    for _ in range(line_count):
        workload.write_audio_and_transcript_files(_BATCH_LINE_DURATION_S, subdirectory=name)
    input_directory, output_directory = workload.work_directory / name, workload.work_directory / f"{name} motions"
    batch_s = _time_subprocess("batch", input_directory, "-o", output_directory, *options)
    label = f"{model}, `cospeech batch` of {line_count} lines of {_BATCH_LINE_DURATION_S:.0f} s, {device}"
    yield SpeedMeasurement(label, None, batch_s)
    ratio = _time_generate_subprocess(workload, line_count * _BATCH_LINE_DURATION_S, *options) / batch_s
    target = SpeedTarget(0.5, is_minimum=True)
    yield SpeedMeasurement(f"{label}: throughput relative to one recording", None, ratio, "x", target)


def time_help_command(workload: SpeedWorkload) -> Iterator[SpeedMeasurement]:
    """Time `cospeech --help`, which must import no heavy library."""
    elapsed_s = measure_median_of_repeated_runs(partial(_time_subprocess, "--help"))
    yield SpeedMeasurement("`cospeech --help`", None, elapsed_s, target=SpeedTarget(0.3))
