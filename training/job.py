"""The description of one training run: its target, corpus, output directory and settings."""

import inspect
import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from ..core.errors import CospeechError
from ..core.models.pack import Pack
from ..core.models.registry import import_model_registry_module, list_training_task_module_names
from .corpus import Corpus

PRESET_DIRECTORY = Path(__file__).with_name("presets")
BUDGET_KEYS = ("steps", "minutes")
_Config = TypeVar("_Config")


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """The inputs of a training task. `settings` is a preset merged with the user's overrides."""

    target: str
    corpus: Corpus
    output_directory: Path
    settings: Mapping[str, Any]
    device: torch.device

    def build_dataclass_from_settings(self, config_class: type[_Config]) -> _Config:
        """Instantiate the dataclass `config_class` from the settings that match its field names."""
        dataclass_type: Any = config_class
        names = (field.name for field in fields(dataclass_type))
        return config_class(**{name: self.settings[name] for name in names if name in self.settings})

    def build_model_config_from_settings(self, config_class: type[_Config]) -> _Config:
        """Like `build_dataclass_from_settings`, but a warm start keeps the settings that a later stage added to the
        pack."""
        inherited = Pack.load_model_pack_manifest(self.output_directory).settings if self.settings.get("go_on") else {}
        return replace(self, settings=inherited | dict(self.settings)).build_dataclass_from_settings(config_class)

    def get_validation_split(self) -> str:
        """Return validation, else test, else train: a corpus of one take has no held-out split."""
        splits = {entry.split for entry in self.corpus.entries}
        return next((split for split in ("validation", "test") if split in splits), "train")

    def require_compatible_warm_start_pack(self, pack: Pack) -> None:
        """Raise `CospeechError` unless the pack in the output directory matches `pack`, which this run would write."""
        existing = Pack.load_model_pack_manifest(self.output_directory)
        settings = json.loads(json.dumps(pack.settings))  # JSON stores tuples as lists
        for key, actual, expected in (
            ("model", existing.model, pack.model),
            ("styles", list(existing.styles), list(pack.styles)),
            ("settings", settings | existing.settings, settings),  # an older pack omits the settings added since
        ):
            if actual != expected:
                raise CospeechError(
                    f"The pack in {self.output_directory} has other styles or sizes, so go_on cannot start from it: "
                    f"{key}={actual!r}, expected {expected!r}."
                )

    def compute_training_resume_fingerprint(self) -> str:
        """Serialize what must be equal for a run to resume from a checkpoint. The budget is excluded."""
        settings = {name: value for name, value in self.settings.items() if name not in BUDGET_KEYS}
        return json.dumps(
            [settings, list(self.corpus.styles), self.corpus.count_frames_in_corpus_split("train")], sort_keys=True
        )


def load_training_preset_settings(target: str, preset: str) -> dict[str, Any]:
    """Read `<target>.toml` from `presets/`, or else from the directory of the target's task module.

    The file has one table per preset. Each table overrides the table `bundled`.
    """
    path = PRESET_DIRECTORY / f"{target}.toml"
    if not path.is_file() and (module_name := list_training_task_module_names().get(target)):
        path = Path(inspect.getfile(import_model_registry_module(module_name))).with_name(path.name)
    tables = tomllib.loads(path.read_text(encoding="utf-8"))
    if preset not in tables:
        raise CospeechError(f"There is no preset '{preset}' for {target}. Choose one of: {', '.join(tables)}.")
    return merge_training_setting_overrides(tables["bundled"], tables[preset])


def merge_training_setting_overrides(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `overrides`. If it has either of `BUDGET_KEYS`, both are first removed from `settings`."""
    removed_keys = BUDGET_KEYS if any(name in overrides for name in BUDGET_KEYS) else ()
    return {name: value for name, value in settings.items() if name not in removed_keys} | dict(overrides)
