"""The speed benchmark's result types, timers and memory probe."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

BASELINE_DURATION_S = 60


@dataclass(frozen=True)
class SpeedTarget:
    """A limit on the measurement for speech of `duration_s`."""

    limit: float
    duration_s: float | None = None
    is_relative: bool = False
    """`limit` is a multiple of the baseline's time."""
    is_minimum: bool = False


@dataclass(frozen=True)
class SpeedMeasurement:
    """One cell of the table. `duration_s` is that of the speech, or None if the value does not depend on it."""

    label: str
    duration_s: float | None
    value: float
    unit: str = "s"
    target: SpeedTarget | None = None


def make_baseline_relative_time_limit(multiple: float) -> SpeedTarget:
    """Allow `multiple` times the baseline's time, on speech of the same duration."""
    return SpeedTarget(multiple, BASELINE_DURATION_S, is_relative=True)


def time_function_call(function: Callable[[], object]) -> float:
    """Return the wall-clock seconds of one call."""
    start_s = time.perf_counter()
    function()
    return time.perf_counter() - start_s


def measure_median_of_repeated_runs(measure: Callable[[], float], duration_s: float = 0) -> float:
    """Return the median of five runs, or the value of one run if the speech is longer than a minute."""
    return statistics.median(measure() for _ in range(5 if duration_s <= 60 else 1))


def read_peak_memory_gb(process_id: int | str = "self") -> float:
    """Return the peak resident set size from Linux's /proc, or NaN on other systems."""
    status_path = Path(f"/proc/{process_id}/status")
    if not status_path.exists():
        return float("nan")
    return int(status_path.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
