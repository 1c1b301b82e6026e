"""Loading a pack's model onto a device."""

from functools import lru_cache
from pathlib import Path

import torch
from safetensors import SafetensorError

from ..errors import CospeechError
from .base import GestureModel
from .pack import MANIFEST_FILENAME, Pack
from .registry import MODELS, import_model_registry_module
from .styles import LEARNED_STYLE_COUNT_KEY, StyledModel, remove_learned_styles


def select_torch_device(device: str = "auto") -> torch.device:
    """Resolve "auto", "cpu" or "cuda". Raise `CospeechError` for another name, or for "cuda" without a usable GPU."""
    if device not in ("auto", "cpu", "cuda"):
        raise CospeechError(f"There is no device '{device}'. Choose auto, cpu or cuda.")
    if device == "cuda" and not torch.cuda.is_available():
        raise CospeechError("No CUDA GPU is usable here. Choose the CPU, or run `cospeech doctor` to see why.")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def load_model(name_or_path: str | Path, device: str = "auto") -> GestureModel:
    """Load a bundled pack by name, or any pack by its directory. The model is cached until its pack.json changes."""
    directory = Pack.load_model_pack_manifest(name_or_path).directory.resolve()
    return _load_cached_model(
        directory, (directory / MANIFEST_FILENAME).stat().st_mtime_ns, select_torch_device(device)
    )


@lru_cache(maxsize=3)
def _load_cached_model(directory: Path, _modified_ns: int, device: torch.device) -> GestureModel:
    pack = Pack.load_model_pack_manifest(directory)
    loader = import_model_registry_module(MODELS[pack.model].loader_module)
    try:
        model = loader.load_gesture_model_from_pack(remove_learned_styles(pack), device)
        return StyledModel(pack, model) if pack.settings.get(LEARNED_STYLE_COUNT_KEY) else model
    except (FileNotFoundError, SafetensorError) as error:
        raise CospeechError(
            f"The weights in {directory} are missing or damaged ({error}). Copy the pack again."
        ) from error
    except (TypeError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "state_dict" not in str(error):
            raise  # a CUDA error, on which the caller falls back to the CPU
        reason = " ".join(line.strip() for line in str(error).splitlines()[:2])[:200]
        raise CospeechError(
            f"The weights in {directory} do not fit its pack.json ({reason}). Copy the pack again."
        ) from error
