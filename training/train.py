"""The entry points of training, called by `cospeech train` and the panel's Learn Style operator."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from typing import Any

import torch
from accelerate import PartialState

from ..core.errors import CospeechError
from ..core.files import write_atomically
from ..core.models.loading import load_model, select_torch_device
from ..core.models.pack import BUNDLED_PACKS_DIRECTORY, MANIFEST_FILENAME, Pack
from ..core.models.registry import MODELS, import_model_registry_module, list_training_task_module_names
from ..core.models.styles import LEARNED_STYLE_COUNT_KEY, StyledModel, get_learned_style_file_path
from ..core.skeleton import FPS
from ..core.types import Progress, ignore_progress
from .corpus import Corpus
from .job import TrainingJob, load_training_preset_settings, merge_training_setting_overrides
from .loop import Metrics, TrainingLoop, TrainingSchedule
from .posture.style import learn_posture_style
from .style.task import StyleTask
from .zero_shot import hold_out_rare_words_as_test_split

_MODEL_INDEPENDENT_MODULES = {"fgd": ".training.metrics.autoencoder_task"}
_MAX_STYLE_RECORDINGS = 200


def train_named_model(
    target: str,
    corpus_directory: str | Path,
    output_directory: str | Path,
    preset: str = "bundled",
    overrides: Mapping[str, Any] | None = None,
    device: str = "auto",
    progress: Progress = ignore_progress,
    zero_shot_fraction: float = 0.0,
) -> Metrics:
    """Train `target` (`fgd`, or one in the model registry) and return its validation metrics.

    An unfinished run in `output_directory` is resumed.
    """
    from .loss_curves import plot_loss_curves  # matplotlib is optional, and `learn_style` must work without it

    task_modules = list_training_task_module_names() | _MODEL_INDEPENDENT_MODULES
    if target not in task_modules:
        raise CospeechError(f"There is no training target '{target}'. Choose one of: {', '.join(task_modules)}.")
    settings = load_training_settings(target, preset, overrides or {})
    corpus = Corpus.load_corpus_index(corpus_directory)
    if zero_shot_fraction:
        corpus = hold_out_rare_words_as_test_split(corpus, zero_shot_fraction)
    # The path is absolute because a relative one such as `seeg` would be read as the name of a bundled pack.
    job = TrainingJob(
        target, corpus, Path(output_directory).absolute(), settings, _select_device_for_process_rank(device)
    )
    torch.manual_seed(job.build_dataclass_from_settings(TrainingSchedule).seed)
    loop = TrainingLoop(import_model_registry_module(task_modules[target]).task(job), job)
    metrics = loop.run_training(progress)
    if loop.processes.is_main_process:
        plot_loss_curves(loop.state.history, loop.checkpoint_path.with_suffix(".png"))
        if target in MODELS:
            _write_model_card(job, metrics)
    return metrics


def _write_model_card(job: TrainingJob, metrics: Metrics) -> None:
    """Write a minimal README.md. An existing one may have the user's edits, and is left unchanged."""
    if (path := job.output_directory / "README.md").exists():
        return
    hours = job.corpus.count_frames_in_corpus_split("train") / FPS / 3600
    paragraphs = [
        f"# A {job.target} pack for cospeech",
        f"Trained on {hours:.2f} hours of motion, in these styles: {', '.join(job.corpus.styles)}.",
        "Validation: " + ", ".join(f"{name} {value:.3g}" for name, value in metrics.items()),
        job.corpus.credits,
    ]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("\n\n".join(paragraphs), encoding="utf-8")


def learn_style(
    base_pack: str | Path,
    style_name: str,
    corpus_directory: str | Path,
    output_directory: str | Path,
    overrides: Mapping[str, Any] | None = None,
    device: str = "auto",
    progress: Progress = ignore_progress,
) -> Metrics:
    """Write a copy of `base_pack` with one more style to `output_directory`, which may be that pack's own directory.

    If the corpus has a speaker named `style_name`, only that speaker's recordings are used. Nothing is written until
    training has finished.
    """
    pack, corpus = Pack.load_model_pack_manifest(base_pack), Corpus.load_corpus_index(corpus_directory)
    style_name, output_directory = style_name.strip(), Path(output_directory)
    is_in_place = output_directory.resolve() == pack.directory.resolve()
    if not style_name or style_name.casefold() in map(str.casefold, pack.styles):
        raise CospeechError(f"Give the style a name other than {', '.join(pack.styles)}; got '{style_name}'.")
    is_bundled = output_directory.resolve().is_relative_to(BUNDLED_PACKS_DIRECTORY.resolve())
    if is_bundled or ((output_directory / MANIFEST_FILENAME).exists() and not is_in_place):
        raise CospeechError(f"The pack in {output_directory} would be overwritten. Choose another directory.")
    entries = corpus.select_evenly_spaced_corpus_entries("train")
    entries = [entry for entry in entries if entry.style.casefold() == style_name.casefold()] or entries
    recordings = list(replace(corpus, entries=entries).iter_corpus_recordings("train", _MAX_STYLE_RECORDINGS))
    minutes = sum(len(recording.vectors) for recording in recordings) / FPS / 60
    if not minutes:
        raise CospeechError(f"{corpus_directory} has no recordings in its training split.")
    settings = load_training_settings("style", "bundled", overrides or {})
    model = load_model(base_pack, device)
    with TemporaryDirectory() as temporary_directory:
        job = TrainingJob("style", corpus, Path(temporary_directory), settings, torch.device("cpu"))
        torch.manual_seed(job.build_dataclass_from_settings(TrainingSchedule).seed)
        task = StyleTask(job, model.base_model if isinstance(model, StyledModel) else model, recordings, progress)
        metrics = TrainingLoop(task, job).run_training(progress)
    output_directory.mkdir(parents=True, exist_ok=True)
    for path in () if is_in_place else pack.directory.iterdir():
        if path.is_file() and path.name != MANIFEST_FILENAME:
            with write_atomically(output_directory / path.name) as temporary_path:
                copyfile(path, temporary_path)
    learned_style_count = pack.settings.get(LEARNED_STYLE_COUNT_KEY, 0) + 1
    task.style.save_style_file(get_learned_style_file_path(output_directory, learned_style_count))
    learn_posture_style(recordings, style_name, output_directory)
    styles = pack.styles | {style_name: f"Learned from {minutes:.1f} minutes of motion"}
    pack_settings = pack.settings | {LEARNED_STYLE_COUNT_KEY: learned_style_count}
    Pack(output_directory, pack.model, styles, pack_settings).save_model_pack_manifest()
    return metrics


def _select_device_for_process_rank(name: str) -> torch.device:
    """Under a distributed launcher, each process gets its own GPU."""
    device = select_torch_device(name)
    processes: Any = PartialState(cpu=device.type == "cpu")
    return processes.device if processes.num_processes > 1 else device


def load_training_settings(target: str, preset: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `overrides` into the preset. Raises `CospeechError` for an unknown key or a value of the wrong type."""
    settings = load_training_preset_settings(target, preset)
    defaults = asdict(TrainingSchedule()) | settings
    for name, value in overrides.items():
        if name not in defaults:
            raise CospeechError(f"There is no setting '{name}'. Choose from: {', '.join(sorted(defaults))}.")
        expected_type = type(defaults[name])
        if type(value) is not expected_type and (expected_type, type(value)) not in ((float, int), (tuple, list)):
            raise CospeechError(f"The setting '{name}' takes a value like {defaults[name]!r}, not {value!r}.")
    return merge_training_setting_overrides(settings, overrides)
