"""Time cospeech through each interface, and print the results as Markdown.

Run it on an idle machine. All cases take about an hour on two cores; `--targets` takes a few minutes.
`--cases network` with a prepared `--speech FILE.npz` needs only torch, numpy, safetensors and the models' libraries.
"""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

from . import in_blender, operations, stalls, without_blender
from .inputs import SpeedWorkload, write_concatenated_source_speech
from .measurement import BASELINE_DURATION_S, SpeedMeasurement

SpeedCase = Callable[[SpeedWorkload], Iterator[SpeedMeasurement]]

_DEMO_DIRECTORY = Path(__file__).resolve().parents[2] / "blender_addon/demo"
_PER_MODEL_CASES = {
    "network": without_blender.time_inference,
    "python": without_blender.time_python_api,
    "command": without_blender.time_generate_command,
    "batch": without_blender.time_batch_command,
    "headless": in_blender.time_headless_command,
}
_SINGLE_CASES = {
    "help": without_blender.time_help_command,
    "panel": in_blender.time_addon_ui,
    "operations": operations.time_other_operators,
    "stalls": stalls.time_sound_strip_stalls,
}
_CASE_NAMES = (*_PER_MODEL_CASES, "operator", "probe", *_SINGLE_CASES)
_RIG_NAMES = ("mannequin", "rigify")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--targets", action="store_true", help="only the cases that have the main targets, for 60 s on the CPU")
    add("--cases", nargs="+", choices=_CASE_NAMES, default=_CASE_NAMES)
    add("--models", nargs="+", default=["seeg", "gestran"])
    add("--devices", nargs="+", choices=("cpu", "cuda"), help="default: the CPU, and the GPU if there is one")
    add("--rigs", nargs="+", default=_RIG_NAMES, help=f"{', '.join(_RIG_NAMES)}, or the path of a .blend")
    add("--lengths", nargs="+", type=float, default=[5, 60, 600, 6000], metavar="SECONDS")
    add("--lines", type=int, default=500, help="the number of lines in the batch")
    add("--threads", type=int, help="default: torch's default")
    add("--speech", type=Path, help="a prepared .npz, or recordings with Whisper JSON files (default: the demo's line)")
    add("--prepare", type=Path, metavar="FILE.npz", help="only save the speech, for a machine that cannot decode it")
    arguments = parser.parse_args()
    if arguments.targets:
        arguments.lengths = [BASELINE_DURATION_S]
    return arguments


def _select_benchmark_cases(arguments: argparse.Namespace, devices: list[str]) -> Iterator[SpeedCase]:
    yield without_blender.time_baseline_network
    if arguments.targets:
        yield partial(in_blender.time_generate_operator, model="seeg", device="cpu", rig_name="mannequin")
        yield partial(without_blender.time_inference, model="gestran", device="cpu")
        yield partial(without_blender.time_generate_command, model="seeg", device="cpu")
    for name in ("stalls", "probe") if arguments.targets else arguments.cases:
        if name == "probe":
            yield from (partial(stalls.time_first_probe_stall, rig_name=rig_name) for rig_name in arguments.rigs)
            continue
        if name in _SINGLE_CASES:
            yield _SINGLE_CASES[name]
            continue
        for device, model in product(devices, arguments.models):
            if name == "operator":
                for rig_name in arguments.rigs:
                    yield partial(in_blender.time_generate_operator, model=model, device=device, rig_name=rig_name)
            else:
                yield partial(_PER_MODEL_CASES[name], model=model, device=device)


def _run_benchmark_case(case: SpeedCase, workload: SpeedWorkload) -> list[SpeedMeasurement]:
    os.dup2(2, 1)  # send Blender's log to stderr, so that stdout holds only the table
    measurements: list[SpeedMeasurement] = []
    for measurement in case(workload):
        print(measurement, flush=True)
        measurements.append(measurement)
    return measurements


def _format_value_with_unit(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def _format_duration(duration_s: float) -> str:
    return f"{duration_s:g} s" if duration_s <= 60 else f"{duration_s / 60:g} min"


def _format_speed_target_verdict(row: list[SpeedMeasurement], baseline_s: float) -> str:
    target = row[0].target
    if not target:
        return ""
    limit = target.limit * (baseline_s if target.is_relative else 1)
    values = [cell.value for cell in row if cell.duration_s == target.duration_s]
    is_met = all(value >= limit if target.is_minimum else value <= limit for value in values)
    limit_text = f"{target.limit:g} x" if target.is_relative else _format_value_with_unit(limit, row[0].unit)
    if target.duration_s and not target.is_relative:
        limit_text += f" at {_format_duration(target.duration_s)}"
    return f"{limit_text}: {'not measured' if not values else 'met' if is_met else '**missed**'}"


def format_speed_tables(measurements: list[SpeedMeasurement]) -> Iterator[str]:
    """Yield Markdown lines: one table by speech duration, then one of the others. The baseline must come first."""
    baseline_s = measurements[0].value
    durations_s = sorted({cell.duration_s for cell in measurements if cell.duration_s})
    rows: dict[str, list[SpeedMeasurement]] = {}
    for cell in measurements:
        rows.setdefault(cell.label, []).append(cell)
    headings = ["", *map(_format_duration, durations_s), "60 s, relative to the baseline", "Target"]
    duration_table, scalar_table = [headings, ["---"] * len(headings)], [["", "Measured", "Target"], ["---"] * 3]
    for label, row in rows.items():
        texts = {cell.duration_s: _format_value_with_unit(cell.value, cell.unit) for cell in row}
        verdict = _format_speed_target_verdict(row, baseline_s)
        if None in texts:
            scalar_table.append([label, texts[None], verdict])
        else:
            comparable = [cell for cell in row if cell.duration_s == BASELINE_DURATION_S and cell.unit == "s"]
            ratio = _format_value_with_unit(comparable[0].value / baseline_s, "x") if comparable else ""
            duration_table.append([label, *(texts.get(duration_s, "") for duration_s in durations_s), ratio, verdict])
    for cells in (*duration_table, *([[], *scalar_table] if scalar_table[2:] else [])):
        yield f"| {' | '.join(cells)} |" if cells else ""


def _detect_hardware() -> tuple[str, list[str]]:
    """Return a description for the table's heading, and the available devices."""
    import torch

    cpu_info_path = Path("/proc/cpuinfo")
    cpu_info = cpu_info_path.read_text() if cpu_info_path.exists() else ""
    cpu_name = cpu_info.partition("model name")[2].partition("\n")[0].strip("\t :") or platform.machine()
    gpu_names = [torch.cuda.get_device_name()] if torch.cuda.is_available() else []
    parts = [cpu_name, f"{torch.get_num_threads()} threads", *gpu_names, f"torch {torch.__version__}"]
    return ", ".join(parts), ["cpu", *(["cuda"] if gpu_names else [])]


def main() -> int:
    """Run each case in a new process. The exit code is 1 if any case failed."""
    arguments = _parse_arguments()
    speech_path: Path = arguments.speech or _DEMO_DIRECTORY
    if arguments.prepare:
        write_concatenated_source_speech(speech_path, arguments.prepare)
        return 0
    if arguments.threads:
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(arguments.threads)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed engine has bytecode, which halves its start-up time
    hardware, devices = _detect_hardware()
    measurements: list[SpeedMeasurement] = []
    failure_count = 0
    with tempfile.TemporaryDirectory() as work_directory:
        os.environ["COSPEECH_CACHE"] = work_directory
        workload = SpeedWorkload(speech_path, tuple(sorted(arguments.lengths)), arguments.lines, Path(work_directory))
        if speech_path.is_dir():
            workload = replace(workload, source_path=workload.work_directory / "source.npz")
            write_concatenated_source_speech(speech_path, workload.source_path)
        for case in _select_benchmark_cases(arguments, arguments.devices or devices):
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                future = executor.submit(_run_benchmark_case, case, workload)
                if measurements and (error := future.exception()):  # a failure of the baseline is fatal
                    failure_count += 1
                    print(f"{case} failed: {error!r}", file=sys.stderr)
                else:
                    measurements += future.result()
    print(hardware, "", *format_speed_tables(measurements), sep="\n")
    return int(failure_count > 0)
