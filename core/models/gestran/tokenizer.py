"""The gesture tokenizer (section 3.1): a transformer VQ-VAE between pose codes and tokens."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from ... import pose
from ...errors import CospeechError
from .body_parts import PART_COUNT, LinearResampler, build_group_channel_masks

_HEAD_SIZE = 32
_CORRECTION_GAIN = 0.1
"""With codebooks by body part, the transformers only correct the linear paths, and their outputs are scaled by this."""


@dataclass(frozen=True)
class TokenizerConfig:
    """The tokenizer's hyperparameters. The field names are setting keys, and are stored in the file's metadata."""

    codes: int
    """N of section 3.1: the size of each group's codebook."""
    groups: int
    code_size: int
    """d of section 3.1. With 0, a latent has the pose code's channels, and each group quantizes one body part."""
    stride: int
    """Frames per step. Each step has one token from each group."""
    width: int
    encoder_layers: int
    decoder_layers: int

    def __post_init__(self) -> None:
        if self.has_body_parts and self.groups <= PART_COUNT:
            raise CospeechError(
                f"code_size=0 gives each of {PART_COUNT} body parts its own codebooks, which needs groups above "
                f"{PART_COUNT}; got groups={self.groups}. Raise groups, or set code_size for a whole-body codebook."
            )

    @property
    def has_body_parts(self) -> bool:
        """Whether each group quantizes one body part. Otherwise every group quantizes the whole latent."""
        return self.code_size == 0

    @property
    def latent_size(self) -> int:
        """The number of channels of a latent and of a code."""
        return self.code_size or pose.CODE_SIZE


def disable_cudnn_attention_kernel() -> AbstractContextManager[object]:
    """Exclude cuDNN's attention kernel, whose planning for each new shape takes longer than the attention itself."""
    if torch.is_autocast_enabled("cpu"):  # the fused kernel's backward pass in bfloat16 is several times slower
        return sdpa_kernel(SDPBackend.MATH)
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


class LocalAttentionBlock(nn.Module):
    """A transformer block that attends `radius` steps each way, so that a token has the same meaning in any window."""

    def __init__(self, width: int, radius: int) -> None:
        super().__init__()
        self.radius = radius
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.position_convolution = nn.Conv1d(width, width, 3, padding=1, groups=width)  # replaces absolute positions
        self.qkv_projection = nn.Linear(width, 3 * width)
        self.output_projection = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, 3 * width), nn.GELU(), nn.Linear(3 * width, width))

    def forward(self, states: Tensor) -> Tensor:
        """Map B x S x width to the same shape."""
        positions = torch.arange(states.shape[1], device=states.device)
        mask = (positions[:, None] - positions).abs() <= self.radius
        states = states + self.position_convolution(states.mT).mT
        projected = self.qkv_projection(self.norms[0](states))
        query, key, value = projected.unflatten(-1, (3, -1, _HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        with disable_cudnn_attention_kernel():
            attention = functional.scaled_dot_product_attention(query, key, value, mask)
        states = states + 0.3 * self.output_projection(attention.transpose(1, 2).flatten(2))
        return states + 0.3 * self.feed_forward(self.norms[1](states))


class GestureTokenizer(nn.Module):
    """The encoder E, the codebook C and the decoder D of eq. 1.

    Poses are B x T x `CODE_SIZE`, latents B x S x latent_size and tokens B x S x groups, where T = S * stride.
    """

    def __init__(self, config: TokenizerConfig) -> None:
        super().__init__()
        self.config = config
        width, stride = config.width, config.stride
        self.neutral_code = nn.Buffer(torch.from_numpy(pose.NEUTRAL_CODE), persistent=False)
        self.downsample = nn.Conv1d(pose.CODE_SIZE, width, stride + 2, stride, 1, padding_mode="replicate")
        self.encoder = nn.Sequential(
            *(LocalAttentionBlock(width, 1) for _ in range(config.encoder_layers)), nn.Linear(width, config.latent_size)
        )
        self.codebook = nn.Embedding(config.groups * config.codes, config.latent_size)
        nn.init.normal_(self.codebook.weight, std=0.01)
        self.decoder = nn.Sequential(
            nn.Linear(config.latent_size, width), *(LocalAttentionBlock(width, 3) for _ in range(config.decoder_layers))
        )
        # The kernels of adjacent steps overlap; otherwise the motion has a periodic artifact at the step rate.
        self.upsample = nn.ConvTranspose1d(width, pose.CODE_SIZE, 3 * stride, stride, stride)
        self.resampler = LinearResampler(stride) if config.has_body_parts else None
        masks = build_group_channel_masks(config.groups) if config.has_body_parts else torch.ones(config.groups, 1)
        self.group_masks = nn.Buffer(masks, persistent=False)
        if config.has_body_parts:
            self.group_codebooks.detach().mul_(masks[:, None])
            for weight in (*self.encoder[-1].parameters(), *self.upsample.parameters()):
                nn.init.zeros_(weight)

    @property
    def group_codebooks(self) -> Tensor:
        """A groups x codes x latent_size view of the codebook."""
        return self.codebook.weight.unflatten(0, (self.config.groups, -1))

    def encode_poses_to_latents(self, poses: Tensor) -> Tensor:
        """E of eq. 1: return the latents, in float32."""
        offsets = poses - self.neutral_code
        latents = self.encoder(self.downsample(4 * offsets.mT).mT.float()).float()
        if self.resampler is None:
            return latents
        return self.resampler.average_frames_into_steps(offsets) + _CORRECTION_GAIN * latents

    @torch.no_grad()
    def quantize_latents_to_motion_tokens(self, latents: Tensor) -> Tensor:
        """Q of eq. 2, as residual vector quantization. A body part's codes are zero on the other parts' channels."""
        tokens: list[Tensor] = []
        with torch.autocast(latents.device.type, enabled=False):
            for codebook in self.group_codebooks:
                tokens.append(functional.linear(latents, codebook, -0.5 * codebook.square().sum(1)).argmax(-1))
                latents = latents - codebook[tokens[-1]]
        return torch.stack(tokens, -1)

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        """Return B x S x groups x latent_size. The sum over the groups is the quantized latent."""
        return self.codebook(tokens + self.config.codes * torch.arange(self.config.groups, device=tokens.device))

    def decode_latents_to_pose_codes(self, latents: Tensor) -> Tensor:
        """D of eq. 1: return the pose codes, in float32."""
        offsets = self.upsample(self.decoder(latents).mT).mT.float() / 4
        if self.resampler is not None:
            with torch.autocast(latents.device.type, enabled=False):
                offsets = self.resampler.interpolate_steps_into_frames(latents) + _CORRECTION_GAIN * offsets
        return self.neutral_code + offsets
