"""The speed baseline: a generator with the architecture that Yoon et al. (2020) published, with random weights."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

FPS, WINDOW_FRAMES, SEED_FRAMES, POSE_SIZE = 15, 34, 4, 126
SAMPLE_RATE, WINDOW_SAMPLES = 16_000, 36_266
_WIDTH, _VOCABULARY_SIZE = 300, 20_000


class CausalConvBlock(nn.Module):
    """A residual block of a temporal convolutional network."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.layers = nn.ModuleList(weight_norm(nn.Conv1d(_WIDTH, _WIDTH, 2, dilation=dilation)) for _ in range(2))

    def forward(self, words: Tensor) -> Tensor:
        """Batch x width x frames in and out."""
        hidden = words
        for layer in self.layers:
            hidden = layer(functional.pad(hidden, (self.dilation, 0))).relu()
        return (hidden + words).relu()


class TrimodalGenerator(nn.Module):
    """Audio, text and speaker encoders, and a bidirectional GRU decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.audio = nn.Sequential(
            *(nn.Conv1d(1, 16, 15, 5, padding=1600), nn.BatchNorm1d(16), nn.LeakyReLU(0.3)),
            *(nn.Conv1d(16, 32, 15, 6), nn.BatchNorm1d(32), nn.LeakyReLU(0.3)),
            *(nn.Conv1d(32, 64, 15, 6), nn.BatchNorm1d(64), nn.LeakyReLU(0.3)),
            nn.Conv1d(64, 32, 15, 6),
        )
        self.words = nn.Embedding(_VOCABULARY_SIZE, _WIDTH)
        self.text = nn.Sequential(*(CausalConvBlock(dilation) for dilation in (1, 2, 4, 8)))
        self.text_out = nn.Linear(_WIDTH, 32)
        self.speaker = nn.Sequential(nn.Embedding(1, 16), nn.Linear(16, 16), nn.Linear(16, 2 * 16))
        self.gru = nn.GRU(POSE_SIZE + 1 + 32 + 32 + 16, _WIDTH, 4, batch_first=True, bidirectional=True)
        self.out = nn.Sequential(nn.Linear(_WIDTH, 150), nn.LeakyReLU(), nn.Linear(150, POSE_SIZE))

    def forward(self, seed_poses: Tensor, samples: Tensor, words: Tensor) -> Tensor:
        """Return 1 x `WINDOW_FRAMES` x `POSE_SIZE` for one window."""
        audio = self.audio(samples[:, None]).mT
        text = self.text_out(self.text(self.words(words).mT).mT)
        mean, log_variance = self.speaker(words.new_zeros(1, 1)).chunk(2, -1)
        style = (mean + torch.randn_like(mean) * (log_variance / 2).exp()).expand(-1, WINDOW_FRAMES, -1)
        forward_states, backward_states = self.gru(torch.cat([seed_poses, audio, text, style], -1))[0].chunk(2, -1)
        return self.out(forward_states + backward_states)

    @torch.no_grad()
    def generate_poses_window_by_window(self, samples: Tensor) -> Tensor:
        """Generate one window at a time, each seeded with the end of the previous one, as the published script does."""
        hop_samples = (WINDOW_FRAMES - SEED_FRAMES) * SAMPLE_RATE // FPS
        window_count = math.ceil((len(samples) - WINDOW_SAMPLES) / hop_samples) + 1
        seed_poses = torch.zeros(1, WINDOW_FRAMES, POSE_SIZE + 1)
        poses: list[Tensor] = []
        for window in functional.pad(samples, (0, WINDOW_SAMPLES)).unfold(0, WINDOW_SAMPLES, hop_samples)[
            :window_count
        ]:
            poses.append(self(seed_poses, window[None], torch.randint(_VOCABULARY_SIZE, (1, WINDOW_FRAMES)))[0])
            seed_poses[0, :SEED_FRAMES] = functional.pad(poses[-1][-SEED_FRAMES:], (0, 1), value=1)
        return torch.cat(poses)
