"""The pretrained causal language model: locating it, loading it, and running it with a static key-value cache."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from ...downloads import LANGUAGE_MODEL, DownloadableModel
from ...errors import CospeechError
from .tokenizer import disable_cudnn_attention_kernel


def find_language_model_directory(name: str) -> Path:
    """Resolve a directory or a Hugging Face repository id, without downloading. Raise `CospeechError` if absent."""
    if name == LANGUAGE_MODEL.repo:
        return LANGUAGE_MODEL.require_downloaded_model_directory()
    is_repository_id = name.count("/") == 1 and not Path(name).exists()
    directory = DownloadableModel(name, name, 0).find_local_directory() if is_repository_id else Path(name)
    if directory is None or not all((directory / file).is_file() for file in ("config.json", "tokenizer.json")):
        raise CospeechError(
            f"The language model '{name}' is not on this computer. Download it into a directory, with its "
            "tokenizer.json and safetensors weights, and set 'backbone' to that directory."
        )
    return directory


def load_language_model_backbone(directory: Path, layer_count: int, pretrained: bool, device: torch.device) -> Any:
    """Load the first `layer_count` layers (0 for all), frozen and without the language modelling head."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # otherwise it logs every weight of the omitted layers
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(directory)
    config.num_hidden_layers = min(layer_count or config.num_hidden_layers, config.num_hidden_layers)
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    dtype = torch.bfloat16 if has_bfloat16 else torch.float32
    options: dict[str, Any] = {"dtype": dtype, "attn_implementation": "sdpa"}
    model: Any
    if pretrained:
        model = transformers.AutoModel.from_pretrained(directory, config=config, use_safetensors=True, **options)
    else:
        with torch.random.fork_rng([]):  # packs do not store these weights, so every load must reproduce them
            torch.default_generator.manual_seed(0)
            model = transformers.AutoModel.from_config(config, **options)
    transformers.logging.set_verbosity(verbosity)
    return model.requires_grad_(False).eval().to(device)


class StaticKeyValueCache(transformers.DynamicCache):
    """A cache of `length` positions, written at the tensor `positions` so that a CUDA graph can replay a step."""

    positions: Tensor

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length
        self.layer_buffers: dict[int, tuple[Tensor, Tensor]] = {}

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        """Store the new keys and values in place, and return the layer's full buffers. transformers calls this."""
        if layer_idx not in self.layer_buffers:
            shape = (*key_states.shape[:2], self.length, key_states.shape[3])
            self.layer_buffers[layer_idx] = key_states.new_zeros(shape), value_states.new_zeros(shape)
        keys, values = self.layer_buffers[layer_idx]
        return keys.index_copy_(2, self.positions, key_states), values.index_copy_(2, self.positions, value_states)


def compute_backbone_hidden_states(
    backbone: nn.Module, embeddings: Tensor, positions: Tensor | None = None, cache: StaticKeyValueCache | None = None
) -> Tensor:
    """Map B x N x hidden `embeddings` at `positions` (default 0..N-1) to the last layer's states, in float32."""
    key_positions = torch.arange(embeddings.shape[1] if cache is None else cache.length, device=embeddings.device)
    positions = key_positions[: embeddings.shape[1]] if positions is None else positions
    if cache is not None:
        cache.positions = positions
    # The causal mask is built here because the one from transformers synchronizes with the device.
    mask = (key_positions <= positions[:, None])[None, None]
    embeddings = embeddings.to(next(backbone.parameters()).dtype)
    # The cache is a positional argument because its keyword differs between releases of transformers 5.
    with disable_cudnn_attention_kernel():
        output = backbone(None, mask, positions[None], cache, inputs_embeds=embeddings, use_cache=cache is not None)
    return output.last_hidden_state.float()
