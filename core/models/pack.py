"""A model pack: a directory with `pack.json`, safetensors weights and a model card. This module imports no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..downloads import DownloadableModel
from ..errors import CospeechError
from ..files import write_atomically
from ..formats import reject_newer_format_version
from .registry import MODELS, list_model_downloads

PACK_FORMAT_VERSION = 2
"""Format 2 renames tensors in the weight files (see `checkpoints.py`). It adds the optional manifest keys
`outputs`, `fps` and `effort_gain`."""
PACK_FPS = 15
PACK_OUTPUTS = ["arms", "hands", "chest", "head"]
"""What a gesture pack animates. The posture and face models add the rest of the body to every pack."""
MANIFEST_FILENAME = "pack.json"
BUNDLED_PACKS_DIRECTORY = Path(__file__).parents[2] / "packs"


@dataclass(frozen=True, eq=False)
class Pack:
    """The contents of a pack's `pack.json`."""

    directory: Path
    model: str
    """A key of `MODELS`."""
    styles: dict[str, str]
    """Names and descriptions, in the order of the network's style embeddings. The first is the default."""
    settings: dict[str, Any]
    """The model's hyperparameters."""
    effort_gain: float = 0.8
    """The factor by which the voice's effort adds to the energy slider. A format 1 pack has 0."""

    @classmethod
    def load_model_pack_manifest(cls, name_or_path: str | Path) -> Self:
        """Read a bundled pack by name, or any pack by its directory. Raise `CospeechError` if it is unusable."""
        name = str(name_or_path).lower()
        directory = BUNDLED_PACKS_DIRECTORY / name if name in MODELS else Path(name_or_path)
        path = directory / MANIFEST_FILENAME
        try:
            manifest = json.loads(path.read_bytes())
            reject_newer_format_version(manifest["format"], PACK_FORMAT_VERSION, f"The pack in {directory}")
            if manifest["model"] not in MODELS:
                raise CospeechError(
                    f"The pack in {directory} has the unknown model {manifest['model']!r} and needs a newer cospeech. "
                    "Update the add-on."
                )
            outputs, fps = manifest.get("outputs", PACK_OUTPUTS), manifest.get("fps", PACK_FPS)
            if (outputs, fps) != (PACK_OUTPUTS, PACK_FPS):
                raise CospeechError(
                    f"The pack in {directory} declares outputs={outputs} at fps={fps}, but this cospeech plays "
                    f"{PACK_OUTPUTS} at {PACK_FPS}. Update the add-on."
                )
            styles = {str(style): str(description) for style, description in manifest["styles"].items()}
            return cls(
                directory, manifest["model"], styles, dict(manifest["settings"]), float(manifest.get("effort_gain", 0))
            )
        except OSError as error:
            raise CospeechError(
                f"There is no model '{name_or_path}'. Choose {' or '.join(MODELS)}, or a folder that holds a pack.json."
            ) from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            reason = f"missing required key {error}" if isinstance(error, KeyError) else error
            raise CospeechError(f"{path} is damaged: {reason}. Copy the pack again.") from error

    @property
    def downloads(self) -> tuple[DownloadableModel, ...]:
        """The published models that generation with this pack uses."""
        return list_model_downloads([self.model])

    def save_model_pack_manifest(self) -> None:
        """Write `pack.json` atomically, in the current format."""
        manifest = {
            "format": PACK_FORMAT_VERSION,
            "model": self.model,
            "outputs": PACK_OUTPUTS,
            "fps": PACK_FPS,
            "effort_gain": self.effort_gain,
            "styles": self.styles,
            "settings": self.settings,
        }
        with write_atomically(self.directory / MANIFEST_FILENAME) as temporary_path:
            temporary_path.write_text(json.dumps(manifest, indent=2) + "\n")

    def get_style_index(self, style: str | None) -> int:
        """Match `style` without regard to case; empty selects the default. Raise `CospeechError` if it is unknown."""
        if not style:
            return 0
        names = [name.casefold() for name in self.styles]
        if style.casefold() not in names:
            raise CospeechError(f"This model has no style '{style}'. Choose one of: {', '.join(self.styles)}.")
        return names.index(style.casefold())
