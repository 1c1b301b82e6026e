"""Training the speaker embedding, for `cospeech train speakers`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

from ...core.errors import CospeechError
from ...core.models.checkpoints import write_weights
from ...core.speakers.network import BUNDLED_WEIGHTS_PATH, EMBEDDING_SIZE, SpeakerNetwork
from ...core.speech import SAMPLE_RATE
from ...core.types import Array
from ..composer.passages import LabelledUtterance, read_speech_library
from ..muon import Muon, find_large_hidden_weight_matrices
from .augmentation import SpeakerBatchSampler

_STEP_COUNT, _BATCH_SIZE = 1600, 64
_LEARNING_RATE, _WEIGHT_DECAY, _WARMUP_STEPS = 4e-3, 0.2, 50
_LOGIT_SCALE, _COSINE_MARGIN = 20.0, 0.15
_MAX_SPEAKER_DURATION_S, _WORD_PADDING_S = 180, 0.06


def collect_training_speech_by_speaker(utterances: Iterable[LabelledUtterance]) -> dict[str, Array]:
    """Return up to `_MAX_SPEAKER_DURATION_S` of each speaker of the training split, with the pauses shortened."""
    pieces: dict[str, list[Array]] = {}
    for utterance in (utterance for utterance in utterances if utterance.split == "train"):
        is_spoken = np.zeros(len(utterance.speech.samples), bool)
        for word in utterance.speech.words:
            start, stop = (word.start_s - _WORD_PADDING_S) * SAMPLE_RATE, (word.end_s + _WORD_PADDING_S) * SAMPLE_RATE
            is_spoken[max(round(start), 0) : round(stop)] = True
        pieces.setdefault(utterance.speaker, []).append(utterance.speech.samples[is_spoken])
    max_sample_count = _MAX_SPEAKER_DURATION_S * SAMPLE_RATE
    return {
        speaker: np.concatenate([piece[: max_sample_count // len(group)] for piece in group])
        for speaker, group in pieces.items()
    }


def _compute_additive_margin_loss(embeddings: Tensor, prototypes: Tensor, classes: Tensor, margin: float) -> Tensor:
    """AM-softmax of B x `EMBEDDING_SIZE` x parts `embeddings`, in which every part of a crop has the crop's class."""
    cosines = functional.normalize(prototypes) @ functional.normalize(embeddings)
    logits = _LOGIT_SCALE * (cosines - margin * functional.one_hot(classes, len(prototypes))[..., None])
    return functional.cross_entropy(logits, classes[:, None].expand(-1, embeddings.shape[2]))


def train_speaker_network(samples_by_speaker: Mapping[str, Array], step_count: int) -> SpeakerNetwork:
    """Classify each crop, and each third of it, which has about the duration of a word."""
    torch.manual_seed(0)
    sampler, network = SpeakerBatchSampler(samples_by_speaker, np.random.default_rng(0)), SpeakerNetwork()
    prototypes = nn.Parameter(0.05 * torch.randn(sampler.class_count, EMBEDDING_SIZE))
    matrices = find_large_hidden_weight_matrices(network)
    weights = [prototypes, *network.parameters()]
    groups = [
        {"params": [weight for weight in weights if (weight in matrices) == use_muon], "use_muon": use_muon}
        for use_muon in (True, False)
    ]
    optimizer = Muon(groups, _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, step_count + _WARMUP_STEPS, pct_start=0.1, anneal_strategy="linear"
    )
    for _ in (progress_bar := trange(step_count, mininterval=10)):
        power, classes = sampler.sample_speaker_training_batch(_BATCH_SIZE)
        thirds = network(power).unflatten(2, (3, -1)).sum(3)
        loss = _compute_additive_margin_loss(thirds.sum(2, keepdim=True), prototypes, classes, _COSINE_MARGIN)
        loss = loss + _compute_additive_margin_loss(thirds, prototypes, classes, 0.0)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress_bar.set_postfix(loss=loss.item(), refresh=False)
    return network.eval()


def train_and_save_speaker_model(speech_directory: Path, output_directory: Path, step_count: int | None = None) -> Path:
    """Train on the library's training split, and return the path of the weights."""
    output_directory.mkdir(parents=True, exist_ok=True)
    samples_by_speaker = collect_training_speech_by_speaker(read_speech_library(speech_directory))
    if len(samples_by_speaker) < 2:
        raise CospeechError(
            f"{speech_directory} has {len(samples_by_speaker)} speakers with word times in the training split, "
            "expected at least 2."
        )
    network = train_speaker_network(samples_by_speaker, step_count or _STEP_COUNT)
    write_weights(network.state_dict(), path := output_directory / BUNDLED_WEIGHTS_PATH.name)
    return path
