"""The list of models. It imports no torch, so the add-on and the command line can read it at start-up."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from ..downloads import ALIGNER_MODEL, LANGUAGE_MODEL, DownloadableModel

_ROOT_PACKAGE = __name__.removesuffix(".core.models.registry")
"""`cospeech`, or `bl_ext.<repository>.cospeech` in Blender."""


@dataclass(frozen=True)
class ModelSpec:
    """One model's registry entry. A module name with a leading dot is relative to the root package."""

    name: str
    """In lower case. The value of `model` in pack.json, and the name of the bundled pack's directory."""
    label: str
    description: str
    """The panel's tooltip."""
    downloads: tuple[DownloadableModel, ...]
    """The published models that it needs in addition to the word aligner."""
    loader_module: str
    """Defines `load_gesture_model_from_pack(pack, device)`, which returns a `GestureModel`."""
    training_modules: Mapping[str, str]
    """For each target of `cospeech train`, the module whose `task(job)` returns its training task."""
    strength: str = ""
    """What it is good for, in the two words that fit beside `label` in the panel's list."""


MODELS = {
    spec.name: spec
    for spec in (
        ModelSpec(
            name="seeg",
            label="SEEG",
            description="Fast, with beats on the stressed syllables and gestures on meaningful words",
            downloads=(),
            loader_module=".core.models.seeg.generation",
            training_modules={
                "prompter": ".training.seeg.prompter",
                "seeg": ".training.seeg.task",
                "lexical": ".training.seeg.lexical",
            },
            strength="Fast, Steady",
        ),
        ModelSpec(
            name="gestran",
            label="GesTran",
            description="A language model that translates speech into gestures. Slower, and needs a download",
            downloads=(LANGUAGE_MODEL,),
            loader_module=".core.models.gestran.generation",
            training_modules={
                "tokenizer": ".training.gestran.tokenizer",
                "gestran": ".training.gestran.translator",
                "meanings": ".training.gestran.meaning_task",
            },
            strength="Varied Takes",
        ),
    )
}


def list_model_downloads(model_names: Iterable[str] = MODELS) -> tuple[DownloadableModel, ...]:
    """Return the word aligner and the downloads of `model_names` (by default, all models), without duplicates."""
    downloads = (download for name in model_names for download in MODELS[name].downloads)
    return tuple(dict.fromkeys((ALIGNER_MODEL, *downloads)))


def list_training_task_module_names() -> dict[str, str]:
    """Return the task module's name for every training target of every model."""
    return {target: module for spec in MODELS.values() for target, module in spec.training_modules.items()}


def import_model_registry_module(module_name: str) -> ModuleType:
    """Import a module that a `ModelSpec` names."""
    return import_module(module_name, _ROOT_PACKAGE)
