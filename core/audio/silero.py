"""Silero VAD (Silero Team, MIT licence) in numpy, with the weights of the `silero-vad` package.

The package is not imported: that loads torch and limits it to one thread for the whole process.
"""

from functools import cache
from importlib.metadata import distribution

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..speech import SAMPLE_RATE
from ..types import Array

CHUNK_SAMPLES = 512
CHUNK_RATE_HZ = SAMPLE_RATE / CHUNK_SAMPLES
SPEECH_THRESHOLD = 0.5
"""The authors' default for the probability above which a chunk is speech."""
_CONTEXT_SAMPLES, _FFT_SIZE, _HOP_SAMPLES = 64, 256, 128
_CONVOLUTION_STRIDES = (1, 2, 2, 1)
_NORMALIZED_PEAK = 0.5
_BLOCK_SAMPLES = 1000 * CHUNK_SAMPLES


@cache
def _load_silero_vad_weights() -> dict[str, Array]:
    from safetensors.numpy import load_file

    return load_file(str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")))


def compute_speech_probabilities(excerpts: Array) -> Array:
    """Return excerpts x chunks for excerpts x samples. Each excerpt is peak-normalized, and starts with no state."""
    weights = _load_silero_vad_weights()
    excerpts = excerpts * (_NORMALIZED_PEAK / np.abs(excerpts).max(1, keepdims=True, initial=1e-9))
    padded = np.pad(excerpts.astype(np.float32), ((0, 0), (_CONTEXT_SAMPLES, -excerpts.shape[1] % CHUNK_SAMPLES)))
    chunks = sliding_window_view(padded, _CONTEXT_SAMPLES + CHUNK_SAMPLES, 1)[:, ::CHUNK_SAMPLES]
    features = _encode_audio_chunks_for_vad(chunks.reshape(-1, chunks.shape[-1]))
    gate_inputs = features @ weights["lstm_cell.weight_ih"].T + weights["lstm_cell.bias_ih"]
    gate_inputs = gate_inputs.reshape(*chunks.shape[:2], -1) + weights["lstm_cell.bias_hh"]
    hidden = cell = np.zeros((len(excerpts), features.shape[1]), np.float32)
    states: list[Array] = []
    for gate_input in gate_inputs.swapaxes(0, 1):
        gates = gate_input + hidden @ weights["lstm_cell.weight_hh"].T
        input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, 1)
        cell = _compute_sigmoid(forget_gate) * cell + _compute_sigmoid(input_gate) * np.tanh(candidate)
        hidden = _compute_sigmoid(output_gate) * np.tanh(cell)
        states.append(hidden)
    logits = np.stack(states, 1).clip(0) @ weights["final_conv.weight"].ravel() + weights["final_conv.bias"]
    return _compute_sigmoid(logits)


def measure_speech_duration_s(samples: Array) -> float:
    """Return the total duration of speech in `samples`, which may be of any length."""
    chunk_count = sum(
        int((compute_speech_probabilities(samples[None, start : start + _BLOCK_SAMPLES]) > SPEECH_THRESHOLD).sum())
        for start in range(0, len(samples), _BLOCK_SAMPLES)
    )
    return chunk_count / CHUNK_RATE_HZ


def _encode_audio_chunks_for_vad(chunks: Array) -> Array:
    """Return chunks x channels: a magnitude spectrogram, then four convolutions that reduce it to one step."""
    weights = _load_silero_vad_weights()
    padded = np.pad(chunks, ((0, 0), (0, _CONTEXT_SAMPLES)), "reflect")
    frames = sliding_window_view(padded, _FFT_SIZE, 1)[:, ::_HOP_SAMPLES]
    hidden = np.hypot(*np.split(np.tensordot(frames, weights["stft_conv.weight"][:, 0], (2, 1)), 2, -1))
    for number, stride in enumerate(_CONVOLUTION_STRIDES, 1):  # hidden: chunks x steps x channels
        windows = sliding_window_view(np.pad(hidden, ((0, 0), (1, 1), (0, 0))), 3, 1)[:, ::stride]
        hidden = np.tensordot(windows, weights[f"conv{number}.weight"], ((2, 3), (1, 2)))
        hidden = (hidden + weights[f"conv{number}.bias"]).clip(0)
    return hidden[:, 0]


def _compute_sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(logits / 2)
