"""GesTran's files in a pack: the tokenizer, and the translator without its pretrained backbone weights."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from ...errors import CospeechError
from ..checkpoints import read_weights, read_weights_metadata, write_weights
from .backbone import find_language_model_directory, load_language_model_backbone
from .meaning_head import MeaningHead
from .text_encoder import TextEncoder
from .tokenizer import GestureTokenizer, TokenizerConfig
from .translator import GestureTranslator, TranslatorConfig

TOKENIZER_FILENAME, TRANSLATOR_FILENAME = "tokenizer.safetensors", "translator.safetensors"
MEANING_HEAD_FILENAME = "meaning_head.safetensors"
"""Optional. It replaces the meaning head in the translator's file, which is over ten times as large."""


def save_motion_tokenizer(tokenizer: GestureTokenizer, directory: Path) -> None:
    """Store the config in the file's metadata, since the tokenizer is trained before there is a pack.json."""
    metadata = {"config": json.dumps(asdict(tokenizer.config))}
    write_weights(tokenizer.state_dict(), directory / TOKENIZER_FILENAME, metadata)


def load_motion_tokenizer(directory: Path, device: torch.device) -> GestureTokenizer:
    """Return the tokenizer frozen and in evaluation mode."""
    path = directory / TOKENIZER_FILENAME
    tokenizer = GestureTokenizer(TokenizerConfig(**json.loads(read_weights_metadata(path).get("config", "{}"))))
    tokenizer.load_state_dict(read_weights(path, tokenizer))
    return tokenizer.requires_grad_(False).eval().to(device)


def build_speech_to_gesture_translator(
    config: TranslatorConfig, tokenizer: GestureTokenizer, style_count: int, device: torch.device
) -> tuple[GestureTranslator, TextEncoder]:
    """Return an untrained translator and a text encoder, on two copies of the backbone with tied input embeddings."""
    directory = find_language_model_directory(config.backbone)
    translator_backbone, encoder_backbone = (
        load_language_model_backbone(directory, layer_count, config.pretrained, device)
        for layer_count in (config.layers, config.reading_layers)
    )
    encoder_backbone.set_input_embeddings(translator_backbone.get_input_embeddings())
    translator = GestureTranslator(config, translator_backbone, tokenizer, style_count).to(device)
    return translator, TextEncoder(directory, encoder_backbone, config.negation_and_digits)


def _select_non_frozen_weights(translator: GestureTranslator) -> dict[str, Tensor]:
    weights = translator.state_dict()
    return {name: weights[name] for name in weights if not name.startswith("backbone.") or ".lora_" in name}


def save_gesture_translator_weights(translator: GestureTranslator, directory: Path) -> None:
    """Of the backbone, only the LoRA matrices are written, so they must not be merged yet."""
    write_weights(_select_non_frozen_weights(translator), directory / TRANSLATOR_FILENAME)
    (directory / MEANING_HEAD_FILENAME).unlink(missing_ok=True)


def save_word_meaning_classifier(head: MeaningHead, directory: Path) -> None:
    """Write `MEANING_HEAD_FILENAME`, under the tensor names that the head has within a translator."""
    write_weights(head.state_dict(prefix="meaning_head."), directory / MEANING_HEAD_FILENAME)


def _read_translator_weights(translator: GestureTranslator, directory: Path) -> dict[str, Tensor]:
    saved = read_weights(directory / TRANSLATOR_FILENAME, translator)
    if (head_path := directory / MEANING_HEAD_FILENAME).exists():
        saved |= read_weights(head_path, translator)
    return saved


def load_speech_encoder_weights(translator: GestureTranslator, directory: Path) -> None:
    """Load only the modules that do not depend on the tokenizer's codes, from a pack with any tokenizer."""
    _load_checked_weights(translator, directory, ("audio_adapter.", "gesture_classifier.", "meaning_head."))


def load_gesture_translator_weights(translator: GestureTranslator, directory: Path) -> None:
    """Load the saved weights into `translator`. Raise `CospeechError` if a tensor's name or shape differs."""
    _load_checked_weights(translator, directory, ("",))


def _load_checked_weights(translator: GestureTranslator, directory: Path, prefixes: tuple[str, ...]) -> None:
    saved, expected = (
        {name: tensor for name, tensor in tensors.items() if name.startswith(prefixes)}
        for tensors in (_read_translator_weights(translator, directory), _select_non_frozen_weights(translator))
    )
    saved_shapes, expected_shapes = (
        {name: tuple(tensor.shape) for name, tensor in tensors.items()} for tensors in (saved, expected)
    )
    if mismatches := saved_shapes.items() ^ expected_shapes.items():
        name = min(mismatches)[0]
        raise CospeechError(
            f"The weights in {directory} do not fit its pack.json and the language model {translator.config.backbone} "
            f"({name}: expected shape {expected_shapes.get(name)}, found {saved_shapes.get(name)}). "
            "Copy the pack again."
        )
    translator.load_state_dict(saved, strict=False)
