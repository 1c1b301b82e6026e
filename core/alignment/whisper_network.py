"""Whisper's encoder and decoder (Radford et al., 2022), as functions of the published weights.

transformers is not used: importing it takes longer than aligning a minute of speech.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from ..speech import SAMPLE_RATE
from .voice_activity import HOP_SAMPLES

_FFT_SIZE = 400
_MEL_KNEE_HZ, _MEL_KNEE, _MEL_LOG_STEP = 1000, 15, np.log(6.4) / 27
"""Slaney's mel scale is linear up to the knee and logarithmic above it."""
_TOKEN_EMBEDDING = "decoder.embed_tokens.weight"


@dataclass
class DecoderState:
    """The key-value cache of one batch. Keys and values are batch x heads x positions x head width."""

    audio_keys_values: list[tuple[Tensor, Tensor]]
    text_keys_values: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict[int, tuple[Tensor, Tensor]])
    token_count: int = 0
    cross_attention: dict[int, Tensor] = field(default_factory=dict[int, Tensor])
    """For each layer, batch x heads x the latest tokens x steps."""


def _build_slaney_mel_filters(band_count: int) -> Tensor:
    """Return bands x frequency bins: triangular filters of equal area, up to the Nyquist frequency."""
    mels = np.linspace(0, _MEL_KNEE + np.log(SAMPLE_RATE / 2 / _MEL_KNEE_HZ) / _MEL_LOG_STEP, band_count + 2)
    edges_hz = _MEL_KNEE_HZ * np.where(mels < _MEL_KNEE, mels / _MEL_KNEE, np.exp((mels - _MEL_KNEE) * _MEL_LOG_STEP))
    frequencies_hz = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)
    triangles = [edges_hz[band : band + 3] for band in range(band_count)]
    filters = [np.interp(frequencies_hz, edges, [0, 2 / (edges[2] - edges[0]), 0]) for edges in triangles]
    return torch.tensor(np.array(filters), dtype=torch.float32)


class WhisperNetwork:
    """The encoder accepts any length up to 30 s. Weights have their published names, without `model.`."""

    def __init__(self, directory: Path, device: torch.device, dtype: torch.dtype) -> None:
        config = json.loads((directory / "config.json").read_bytes())
        self.max_token_count: int = config["max_target_positions"]
        self._encoder_layer_count, self._decoder_layer_count = config["encoder_layers"], config["decoder_layers"]
        self._head_count, self._dtype = config["decoder_attention_heads"], dtype
        self._mel_filters = _build_slaney_mel_filters(config["num_mel_bins"]).to(device)
        self._weights: dict[str, Tensor] = {}
        with safe_open(directory / "model.safetensors", "pt") as file:
            for name in file.offset_keys():
                weight = file.get_tensor(name).to(device, dtype)
                # Inputs x outputs. On a CPU, that layout is nearly three times faster for a single token.
                is_matrix = weight.ndim == 2 and "embed_positions" not in name
                self._weights[name.removeprefix("model.")] = weight.T.contiguous() if is_matrix else weight.clone()

    def encode_audio(self, samples: Tensor) -> DecoderState:
        """Encode batch x samples, a multiple of `HOP_SAMPLES`, and return the state before the first token."""
        window = torch.hann_window(_FFT_SIZE, device=samples.device)
        spectrum = torch.stft(samples, _FFT_SIZE, HOP_SAMPLES // 2, window=window, return_complex=True)
        power = (spectrum.real.square() + spectrum.imag.square())[..., :-1]
        mel = (self._mel_filters @ power).clamp(min=1e-10).log10()
        hidden = (mel.maximum(mel.amax((1, 2), keepdim=True) - 8) / 4 + 1).to(self._dtype)
        for stride in (1, 2):
            weight, bias = (self._weights[f"encoder.conv{stride}.{name}"] for name in ("weight", "bias"))
            hidden = functional.gelu(functional.conv1d(hidden, weight, bias, stride, 1))
        hidden = hidden.mT.contiguous() + self._weights["encoder.embed_positions.weight"][: hidden.shape[2]]
        for index in range(self._encoder_layer_count):
            name = f"encoder.layers.{index}.self_attn"
            normalized = self._apply_layer_norm(hidden, f"{name}_layer_norm")
            queries, keys, values = (self._project_to_heads(normalized, f"{name}.{kind}_proj") for kind in "qkv")
            hidden = hidden + self._merge_heads(functional.scaled_dot_product_attention(queries, keys, values), name)
            hidden = self._add_feed_forward(hidden, f"encoder.layers.{index}")
        hidden = self._apply_layer_norm(hidden, "encoder.layer_norm")
        names = [f"decoder.layers.{index}.encoder_attn" for index in range(self._decoder_layer_count)]
        keys = [self._project_to_heads(hidden, f"{name}.k_proj").mT.contiguous().mT for name in names]
        values = [self._project_to_heads(hidden, f"{name}.v_proj").contiguous() for name in names]
        return DecoderState(list(zip(keys, values, strict=True)))

    def decode_tokens(self, tokens: Tensor, state: DecoderState) -> Tensor:
        """Append batch x `tokens` to `state`, and return their final hidden states."""
        first, stop = state.token_count, state.token_count + tokens.shape[1]
        hidden = self._weights[_TOKEN_EMBEDDING].T[tokens] + self._weights["decoder.embed_positions.weight"][first:stop]
        causal_mask = torch.ones(stop - first, stop, dtype=torch.bool, device=tokens.device).tril(first)
        for index, (audio_keys, audio_values) in enumerate(state.audio_keys_values):
            name = f"decoder.layers.{index}.self_attn"
            normalized = self._apply_layer_norm(hidden, f"{name}_layer_norm")
            queries, keys, values = (self._project_to_heads(normalized, f"{name}.{kind}_proj") for kind in "qkv")
            if first:
                past_keys, past_values = state.text_keys_values[index]
                keys, values = torch.cat([past_keys, keys], 2), torch.cat([past_values, values], 2)
            state.text_keys_values[index] = keys, values
            attended = functional.scaled_dot_product_attention(queries, keys, values, causal_mask)
            hidden = hidden + self._merge_heads(attended, name)
            name = f"decoder.layers.{index}.encoder_attn"
            queries = self._project_to_heads(self._apply_layer_norm(hidden, f"{name}_layer_norm"), f"{name}.q_proj")
            state.cross_attention[index] = (queries * queries.shape[-1] ** -0.5 @ audio_keys.mT).softmax(-1)
            hidden = hidden + self._merge_heads(state.cross_attention[index] @ audio_values, name)
            hidden = self._add_feed_forward(hidden, f"decoder.layers.{index}")
        state.token_count = stop
        return self._apply_layer_norm(hidden, "decoder.layer_norm")

    def compute_token_logits(self, hidden: Tensor) -> Tensor:
        """Return float32 logits over the whole vocabulary."""
        return (hidden @ self._weights[_TOKEN_EMBEDDING]).float()

    def _apply_linear_layer(self, hidden: Tensor, name: str) -> Tensor:
        return functional.linear(hidden, self._weights[f"{name}.weight"].T, self._weights.get(f"{name}.bias"))

    def _apply_layer_norm(self, hidden: Tensor, name: str) -> Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return functional.layer_norm(hidden, hidden.shape[-1:], weight, bias)

    def _project_to_heads(self, hidden: Tensor, name: str) -> Tensor:
        return self._apply_linear_layer(hidden, name).unflatten(-1, (self._head_count, -1)).transpose(1, 2)

    def _merge_heads(self, heads: Tensor, name: str) -> Tensor:
        return self._apply_linear_layer(heads.transpose(1, 2).flatten(2), f"{name}.out_proj")

    def _add_feed_forward(self, hidden: Tensor, name: str) -> Tensor:
        expanded = self._apply_linear_layer(self._apply_layer_norm(hidden, f"{name}.final_layer_norm"), f"{name}.fc1")
        return hidden + self._apply_linear_layer(functional.gelu(expanded), f"{name}.fc2")
