"""Training the viseme network, for `cospeech train face`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from tqdm import tqdm

from ...core.errors import CospeechError
from ...core.models.checkpoints import write_weights
from ...core.models.face.network import BUNDLED_WEIGHTS_PATH, VisemeNetwork, load_viseme_network
from ...core.models.face.sounds import SOUND_CLASSES
from ..muon import Muon, find_large_hidden_weight_matrices
from .augmentation import BatchSampler
from .corpus import align_phones_in_nonsense_speech, align_phones_in_recorded_speech
from .teacher import AlignedClip

_DEFAULT_STEP_COUNT, _BATCH_SIZE = 4000, 20
_LEARNING_RATE, _WEIGHT_DECAY, _WARMUP_STEPS = 4e-3, 0.1, 50
_LOSS_WEIGHT_BY_SOUND = {"PP": 3.0, "FF": 2.0}
"""The lips' contacts are few of the frames, and their errors are the most visible."""


@dataclass(frozen=True)
class TrainingBudget:
    """Training stops at the first limit that it reaches. Without any, it takes `_DEFAULT_STEP_COUNT` steps."""

    step_count: int | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        for name, limit in (("steps", self.step_count), ("minutes", self.minutes)):
            if limit is not None and not limit > 0:
                raise CospeechError(f"--{name} must be positive, and is {limit}.")

    def iterate_progress_fractions(self) -> Iterator[float]:
        """Yield the spent fraction of the budget before each step."""
        step_limit = self.step_count or (np.inf if self.minutes else _DEFAULT_STEP_COUNT)
        start_s, limit_s, step = time.monotonic(), 60 * (self.minutes or np.inf), 0
        while (fraction := max(step / step_limit, (time.monotonic() - start_s) / limit_s)) < 1:
            yield fraction
            step += 1


def train_viseme_network(
    clips_by_speaker: Mapping[str, Sequence[AlignedClip]],
    budget: TrainingBudget,
    initial_network: VisemeNetwork | None = None,
) -> VisemeNetwork:
    """Minimize the class-weighted cross-entropy against the teacher, from a copy of `initial_network` if given."""
    torch.manual_seed(0)
    sampler = BatchSampler(clips_by_speaker, np.random.default_rng(0))
    network = deepcopy(initial_network).train() if initial_network else VisemeNetwork()
    matrices = find_large_hidden_weight_matrices(network)
    groups = [
        {
            "params": [weight for weight in network.parameters() if (weight in matrices) == use_muon],
            "use_muon": use_muon,
        }
        for use_muon in (True, False)
    ]
    optimizer = Muon(groups, _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    class_weights = torch.tensor([_LOSS_WEIGHT_BY_SOUND.get(name, 1.0) for name in SOUND_CLASSES])
    progress_bar = tqdm(budget.iterate_progress_fractions(), unit=" steps", mininterval=10)
    for step, progress_fraction in enumerate(progress_bar):
        for group in optimizer.param_groups:
            group["lr"] = _LEARNING_RATE * min((step + 1) / _WARMUP_STEPS, 1, 1.5 * (1 - progress_fraction))
        power, sounds = sampler.sample_viseme_training_batch(_BATCH_SIZE)
        # The offset absorbs the prior that the weights imply, so the network's own probabilities stay calibrated.
        loss = functional.cross_entropy(network(power) + class_weights.log()[:, None], sounds, class_weights)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        progress_bar.set_postfix(done=f"{progress_fraction:.0%}", loss=loss.item(), refresh=False)
    return network.eval()


def train_and_save_lip_sync_model(
    speech_directory: Path, output_directory: Path, budget: TrainingBudget, warm_start: bool = False
) -> Path:
    """Align the library's training split and the synthetic speech, train, and return the path of the weights.

    `warm_start` continues from the weights in `output_directory`.
    """
    path = output_directory / BUNDLED_WEIGHTS_PATH.name
    if warm_start and not path.is_file():
        raise CospeechError(f"go_on=true continues from {path}, which does not exist.")
    initial_network = load_viseme_network(path) if warm_start else None
    output_directory.mkdir(parents=True, exist_ok=True)
    recorded = align_phones_in_recorded_speech(speech_directory, ("train",))
    if not recorded:
        raise CospeechError(f"{speech_directory} has no English speech with word times in the training split.")
    network = train_viseme_network(recorded | align_phones_in_nonsense_speech(), budget, initial_network)
    write_weights(network.state_dict(), path)
    return path
