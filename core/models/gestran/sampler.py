"""Autoregressive decoding of a batch of phrases with a key-value cache."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .backbone import StaticKeyValueCache, compute_backbone_hidden_states
from .token_heads import CopySources
from .translator import HISTORY_STEPS, GestureTranslator

NOT_FORCED = -1
"""In `PhraseInputs.forced_tokens`, marks a token that is sampled."""


class PhraseInputs(NamedTuple):
    """What decoding B phrases of S steps needs."""

    audio_states: Tensor  # B x S x width
    text_tokens: Tensor  # B x text_tokens
    poses: Tensor  # `CopySources.poses`
    forced_tokens: Tensor  # B x S x groups: the previous phrase's tokens, the end token, or `NOT_FORCED`
    noise: Tensor  # B x S x groups, uniform in 0..1
    temperatures: Tensor  # B x S x groups


class TokenSampler:
    """Decodes up to `capacity` phrases. Every tensor is static, even the step index, so one CUDA graph suffices."""

    def __init__(self, translator: GestureTranslator, capacity: int, use_cuda_graph: bool) -> None:
        self.translator = translator
        config, device = translator.config, translator.code_projections.device
        step_count, group_count = config.phrase_steps, translator.group_count
        self.cache = StaticKeyValueCache(config.text_tokens + step_count)
        self.step_index = torch.zeros(1, dtype=torch.long, device=device)
        self.inputs = PhraseInputs(
            audio_states=torch.zeros(capacity, step_count, config.width, device=device),
            text_tokens=torch.zeros(capacity, config.text_tokens, dtype=torch.long, device=device),
            poses=torch.zeros(capacity, step_count, 2, 1 + translator.projection_size, device=device),
            forced_tokens=torch.zeros(capacity, step_count, group_count, dtype=torch.long, device=device),
            noise=torch.zeros(capacity, step_count, group_count, device=device),
            temperatures=torch.ones(capacity, step_count, group_count, device=device),
        )
        self.states = torch.zeros(capacity, step_count, translator.state_size, device=device)
        self._padded_tokens = torch.zeros(
            capacity, HISTORY_STEPS + step_count, group_count, dtype=torch.long, device=device
        )
        self.tokens = self._padded_tokens[:, HISTORY_STEPS:]
        self._history_offsets = torch.arange(HISTORY_STEPS, device=device).flip(0)
        self._run_decode_step = (
            self._capture_decode_step_cuda_graph() if use_cuda_graph else self._decode_next_motion_token
        )

    def _compute_states_at_steps(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Extend the cache by consecutive `steps`. Return their states, and the tokens that they received."""
        translator = self.translator
        previous_tokens = self._padded_tokens[:, steps[:, None] + self._history_offsets]
        inputs = translator.build_backbone_inputs(self.inputs.audio_states[:, steps], previous_tokens)
        positions, embeddings = steps + translator.config.text_tokens, translator.embed_backbone_inputs(inputs)
        hidden = compute_backbone_hidden_states(translator.backbone, embeddings, positions, self.cache)
        states = translator.project_backbone_outputs(hidden, inputs)
        self.states.index_copy_(1, steps, states)
        return states, previous_tokens

    def _decode_next_motion_token(self) -> None:
        translator = self.translator
        poses, forced_tokens, noise, temperatures = (
            track.index_select(1, self.step_index)
            for track in (self.inputs.poses, self.inputs.forced_tokens, self.inputs.noise, self.inputs.temperatures)
        )
        states, previous_tokens = self._compute_states_at_steps(self.step_index)
        sources = CopySources(translator.embed_token_history(previous_tokens), poses)
        tokens = translator.sample_tokens_by_inverse_cdf(states, sources, temperatures, noise)
        tokens = torch.where(forced_tokens == NOT_FORCED, tokens, forced_tokens)
        self._padded_tokens.index_copy_(1, self.step_index + HISTORY_STEPS, tokens)
        self.step_index.add_(1)

    def _capture_decode_step_cuda_graph(self) -> Callable[[], None]:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(2):  # the cache and the libraries' workspaces must be allocated before the capture
                self._decode_next_motion_token()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream):
            self._decode_next_motion_token()
        return graph.replay

    def sample_motion_token_sequences(self, inputs: PhraseInputs) -> Iterator[float]:
        """Fill the first B rows of `states` and `tokens`. Yield the completed fraction."""
        translator, backbone = self.translator, self.translator.backbone
        step_count = int((inputs.forced_tokens[..., 0] != translator.end_token).any(0).sum())
        for buffer, values in zip(self.inputs, inputs, strict=True):
            buffer[: len(values)] = values
        self._padded_tokens.fill_(translator.end_token)[:, :HISTORY_STEPS] = translator.start_token
        prompt = backbone.get_input_embeddings()(self.inputs.text_tokens)
        compute_backbone_hidden_states(backbone, prompt, cache=self.cache)
        # The leading steps that every phrase forces need no sampling, so they enter the cache in one pass.
        if prefix_length := int((inputs.forced_tokens[..., 0] != NOT_FORCED).all(0).cumprod(0).sum()):
            self.tokens[:, :prefix_length] = self.inputs.forced_tokens[:, :prefix_length].clamp(min=0)
            self._compute_states_at_steps(torch.arange(prefix_length, device=self.step_index.device))
        self.step_index.fill_(prefix_length)
        for step in range(prefix_length, step_count):
            if step % 8 == 0:
                yield step / step_count
            self._run_decode_step()
