"""Published models that are too large to bundle.

Only `DownloadableModel.download_missing_model_files` uses the network.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import CospeechError
from .types import Progress, ignore_progress

MODELS_DIRECTORY_VARIABLE = "COSPEECH_MODELS"
"""The environment variable that names a directory with one subdirectory per model, such as `whisper-tiny`."""

_WEIGHTS_FILE = "model.safetensors"
_MODEL_FILES = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", _WEIGHTS_FILE)
"""Data files only: no pickles and no code."""


@dataclass(frozen=True)
class DownloadableModel:
    """A model in the Hugging Face repository `repo`. Messages refer to it as `title`."""

    repo: str
    title: str
    size_mb: int
    revision: str = "main"
    """A commit hash pins the files, so that a change upstream cannot change a take."""
    weights_sha256: str = ""

    @property
    def name(self) -> str:
        """The repository name without its owner."""
        return self.repo.rpartition("/")[2]

    @property
    def download_instructions(self) -> str:
        """A sentence that tells the user how to get the model."""
        return f"Press Download in the panel, or run `cospeech doctor --download` ({self.size_mb} MB, once)."

    def find_local_directory(self) -> Path | None:
        """Return the directory of a complete copy. `COSPEECH_MODELS` has priority over the Hugging Face cache."""
        if models_directory := os.environ.get(MODELS_DIRECTORY_VARIABLE):
            directory = Path(models_directory, self.name).expanduser()
            if _has_all_model_files(directory):
                return directory
        from huggingface_hub import try_to_load_from_cache

        weights_path = try_to_load_from_cache(self.repo, _WEIGHTS_FILE, revision=self.revision)
        if isinstance(weights_path, str) and _has_all_model_files(directory := Path(weights_path).parent):
            return directory
        return None

    def require_downloaded_model_directory(self) -> Path:
        """Return the directory of a complete copy, or raise `CospeechError` with the download instructions."""
        if directory := self.find_local_directory():
            return directory
        raise CospeechError(f"{self.title} is not downloaded. {self.download_instructions}")

    def download_missing_model_files(self, progress: Progress = ignore_progress) -> Path:
        """Download the missing files and return their directory. Call this only with the user's consent."""
        if directory := self.find_local_directory():
            return directory
        from huggingface_hub import constants, hf_hub_download
        from tqdm import tqdm

        stage, total_bytes = f"Downloading {self.name} ({self.size_mb} MB)", self.size_mb * 1e6
        cancellations: list[Exception] = []

        class ProgressAdapter(tqdm):  # pyright: ignore[reportMissingTypeArgument]
            """Forwards the hub's byte counts to `progress` and records the exception that cancels the download."""

            def __init__(self, *, initial: int = 0, **_: Any) -> None:
                super().__init__(initial=initial, disable=True)

            def update(self, n: float | None = 1) -> None:
                """Add `n` downloaded bytes."""
                self.n += n or 0
                try:
                    progress(stage, min(self.n / total_bytes, 1))
                except Exception as cancellation:
                    cancellations.append(cancellation)
                    raise

        progress(stage, 0)
        constants.HF_HUB_DISABLE_XET = True  # A Xet transfer ignores the exception that cancels it.
        try:
            for file_name in _MODEL_FILES:
                hf_hub_download(self.repo, file_name, revision=self.revision, tqdm_class=ProgressAdapter)
        except Exception as error:  # The hub's three transports raise unrelated exception classes.
            if cancellations:
                raise cancellations[0] from None
            cause = str(error).partition("\n")[0].rstrip(".")
            raise CospeechError(
                f"Cannot download {self.repo}: {cause}. Check the connection and the disk, or set "
                f"{MODELS_DIRECTORY_VARIABLE} to a directory that contains a copy named {self.name}."
            ) from error
        directory = self.require_downloaded_model_directory()
        self._verify_weights_file_checksum(directory / _WEIGHTS_FILE)
        return directory

    def _verify_weights_file_checksum(self, path: Path) -> None:
        """Delete a downloaded file whose digest is not `weights_sha256`, and raise `CospeechError`."""
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if self.weights_sha256 and digest != self.weights_sha256:
            path.resolve().unlink()
            path.unlink(missing_ok=True)  # the hub cache's link to that file
            raise CospeechError(
                f"The download of {self.repo} has SHA-256 {digest}, expected {self.weights_sha256}, and was deleted. "
                "Check the proxy or mirror, then download it again."
            )


def _has_all_model_files(directory: Path) -> bool:
    return all((directory / file_name).is_file() for file_name in _MODEL_FILES)


ALIGNER_MODEL = DownloadableModel(
    "openai/whisper-tiny",
    "The word aligner",
    154,
    "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "7ebd0e69e78190ffe1438491fa05cc1f5c1aa3a4c4db3bc1723adbb551ea2395",
)
LANGUAGE_MODEL = DownloadableModel(
    "HuggingFaceTB/SmolLM2-135M",
    "GesTran's language model",
    272,
    "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
    "80521b40281d6ce74e35c9282c22539e75aa0ac8578892b2a59955ef78d55da1",
)
