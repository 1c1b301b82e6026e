"""The training loop. A `TrainingTask` defines the losses; the loop schedules, optimizes, validates and checkpoints."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from accelerate import PartialState
from accelerate.utils import broadcast, reduce
from torch import Tensor, nn
from tqdm import tqdm

from ..core.errors import CospeechError
from ..core.files import write_atomically
from ..core.types import Progress, ignore_progress
from .checkpoint import TrainingState, read_checkpoint_training_state, restore_checkpoint_tensors, write_checkpoint
from .job import TrainingJob
from .muon import Muon, find_large_hidden_weight_matrices

Metrics = dict[str, float]
_LOG_INTERVAL_STEPS = 25
_CHECKPOINT_INTERVAL_S = 120
_PROGRESS_BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


class TrainingTask(Protocol):
    """The model-specific part of a training run."""

    network: nn.Module
    """All trainable modules, on the job's device. Checkpoints store its unfrozen parameters and its buffers."""

    def get_modules_per_optimizer(self) -> Sequence[Sequence[tuple[nn.Module, float]]]:
        """For each optimizer, return its modules, each with a factor on the learning rate."""
        ...

    def compute_training_batch_losses(self, progress_fraction: float, /) -> Iterator[dict[str, Tensor]]:
        """Sample a batch, and yield the weighted loss terms of each optimizer in order.

        `progress_fraction` runs from 0 to 1. An optimizer steps before the next one's terms are requested. An optimizer
        that gets no terms skips the step.
        """
        ...

    def compute_validation_metrics(self) -> Metrics:
        """If the metrics include `score`, the weights with the lowest score are exported; otherwise the latest are."""
        ...

    def export_trained_weights(self) -> None:
        """Write the current weights to the job's output directory."""
        ...


@dataclass(frozen=True)
class TrainingSchedule:
    """The settings common to all presets, under their preset keys. The first budget that is exhausted ends the run."""

    steps: int = 0
    minutes: float = 0.0
    learning_rate: float = 1e-3
    warm_up: float = 0.03
    """The fraction of the budget over which the learning rate rises linearly."""
    final_rate: float = 0.02
    """The factor on `learning_rate` at the end of the cosine decay."""
    betas: Sequence[float] = (0.9, 0.98)
    weight_decay: float = 0.01
    muon: bool = False
    """Whether hidden matrices are optimized by Muon instead of AdamW."""
    clip_norm: float = 1.0
    ema: float = 0.0
    """The decay of an exponential moving average of the weights, which is validated and exported. 0 disables it."""
    validations: int = 4
    bfloat16_on: Sequence[str] = ("cuda",)
    seed: int = 0

    def compute_training_progress_fraction(self, step: int, elapsed_s: float) -> float:
        """Return the larger of the used fractions of `steps` and `minutes`. It can exceed 1."""
        return max(step / self.steps if self.steps else 0, elapsed_s / 60 / self.minutes if self.minutes else 0)

    def compute_learning_rate(self, progress_fraction: float) -> float:
        """Apply a linear warm-up from 2%, multiplied by a cosine decay."""
        warm_up_factor = min(1, 0.02 + progress_fraction / self.warm_up) if self.warm_up else 1
        decay_factor = 1 - (1 - self.final_rate) * math.sin(progress_fraction * math.pi / 2) ** 2
        return self.learning_rate * warm_up_factor * decay_factor


class TrainingLoop:
    """Trains one task in one or more processes. Construction resumes from the job's checkpoint if there is one."""

    def __init__(self, task: TrainingTask, job: TrainingJob) -> None:
        self.task, self.job, self.schedule = task, job, job.build_dataclass_from_settings(TrainingSchedule)
        steps, minutes = self.schedule.steps, self.schedule.minutes
        if min(steps, minutes) < 0 or not (steps or minutes):
            raise CospeechError(
                f"Training needs a budget above zero, got {steps=} and {minutes=}. Set --minutes or --steps."
            )
        self.processes = PartialState()
        self.optimizers = [self._build_optimizer(modules) for modules in task.get_modules_per_optimizer()]
        self.weights = [weight for optimizer in self.optimizers for weight in _list_optimizer_parameters(optimizer)]
        if self.processes.num_processes > 1:
            broadcast([weight.data for weight in self.weights])
        self.ema_weights = [weight.detach().clone() for weight in self.weights] if self.schedule.ema else []
        self.checkpoint_path = job.output_directory / "training" / f"{job.target}.checkpoint"
        self.state = TrainingState(job.compute_training_resume_fingerprint())
        if self.checkpoint_path.exists():
            self._resume_from_checkpoint()

    def run_training(self, progress: Progress = ignore_progress) -> Metrics:
        """Train until the budget is exhausted, and return the validation metrics of the exported weights."""
        state, schedule, is_main_process = self.state, self.schedule, self.processes.is_main_process
        torch.manual_seed(hash((schedule.seed, state.step, self.processes.process_index)))
        start_time_s, last_checkpoint_s = time.monotonic() - state.elapsed_s, state.elapsed_s
        recent_losses: dict[str, list[Tensor]] = defaultdict(list)
        fraction = schedule.compute_training_progress_fraction(state.step, state.elapsed_s)
        with tqdm(
            desc=self.job.target,
            total=1,
            initial=fraction,
            bar_format=_PROGRESS_BAR_FORMAT,
            disable=not is_main_process or None,
        ) as progress_bar:
            while fraction < 1:
                progress(f"Training {self.job.target}", fraction)
                for name, value in self._run_training_step(fraction).items():
                    recent_losses[name].append(value)
                state.step += 1
                state.elapsed_s = self._broadcast_elapsed_time(time.monotonic() - start_time_s)
                fraction = min(1, schedule.compute_training_progress_fraction(state.step, state.elapsed_s))
                progress_bar.update(fraction - progress_bar.n)
                if state.step % _LOG_INTERVAL_STEPS == 0 or fraction == 1:
                    mean_losses = {name: torch.stack(values).mean().item() for name, values in recent_losses.items()}
                    state.append_metrics_to_history("training", mean_losses)
                    progress_bar.set_postfix(step=state.step, loss=sum(mean_losses.values()))
                    recent_losses.clear()
                if is_main_process and fraction < 1:
                    is_validation_due = int(fraction * schedule.validations) > state.validation_count
                    if is_validation_due:
                        self._run_validation(fraction)
                    if is_validation_due or state.elapsed_s - last_checkpoint_s > _CHECKPOINT_INTERVAL_S:
                        write_checkpoint(
                            self.checkpoint_path, state, self.task.network, self.optimizers, self.ema_weights
                        )
                        last_checkpoint_s = state.elapsed_s
        if is_main_process:
            self._run_validation(1)
            self.checkpoint_path.unlink(missing_ok=True)
        self.processes.wait_for_everyone()
        return state.exported_metrics

    def _build_optimizer(self, modules: Sequence[tuple[nn.Module, float]]) -> torch.optim.Optimizer:
        """Each module has up to three groups: Muon matrices, AdamW matrices, and vectors, which have no decay."""
        groups: list[dict[str, Any]] = []
        for module, rate_factor in modules:
            hidden_matrices = find_large_hidden_weight_matrices(module) if self.schedule.muon else set[Tensor]()
            trainable = [weight for weight in module.parameters() if weight.requires_grad]
            for uses_muon, is_matrix in ((True, True), (False, True), (False, False)):
                weights = [
                    weight
                    for weight in trainable
                    if (weight in hidden_matrices, weight.ndim > 1) == (uses_muon, is_matrix)
                ]
                if weights:
                    decay = self.schedule.weight_decay * is_matrix
                    groups.append(
                        {"params": weights, "rate_factor": rate_factor, "weight_decay": decay, "use_muon": uses_muon}
                    )
        return Muon(groups, betas=(self.schedule.betas[0], self.schedule.betas[1]), fused=True)

    def _run_training_step(self, progress_fraction: float) -> dict[str, Tensor]:
        """Step each optimizer, and return the detached loss terms. This never synchronizes with the device."""
        self.task.network.train()
        losses, detached_terms = self.task.compute_training_batch_losses(progress_fraction), dict[str, Tensor]()
        device_type = self.job.device.type
        for optimizer in self.optimizers:
            with torch.autocast(device_type, torch.bfloat16, enabled=device_type in self.schedule.bfloat16_on):
                terms = next(losses, None)
            if not terms:
                continue
            weights = _list_optimizer_parameters(optimizer)
            torch.stack([term.float() for term in terms.values()]).sum().backward(inputs=weights)
            if self.processes.num_processes > 1:
                _all_reduce_gradients(weights)
            gradient_norm = nn.utils.clip_grad_norm_(weights, self.schedule.clip_norm)
            # A fused optimizer skips the step if `found_inf` is set, which is the gradient scaler's mechanism.
            vars(optimizer)["found_inf"] = (~gradient_norm.isfinite()).float()
            for group in optimizer.param_groups:
                group["lr"] = self.schedule.compute_learning_rate(progress_fraction) * group["rate_factor"]
            optimizer.step()
            optimizer.zero_grad()
            detached_terms |= {name: term.detach().float() for name, term in terms.items()}
        if self.ema_weights:
            decay = min(self.schedule.ema, self.state.step / (self.state.step + 9))
            torch.optim.swa_utils.get_ema_multi_avg_fn(decay)(self.ema_weights, self.weights, None)
        return detached_terms

    def _broadcast_elapsed_time(self, elapsed_s: float) -> float:
        """Return the main process's `elapsed_s`, so that all processes stop on the same step."""
        if self.processes.num_processes == 1:
            return elapsed_s
        buffer = torch.tensor(elapsed_s, device=self.job.device)
        broadcast(buffer)
        return buffer.item()

    @contextmanager
    def _temporarily_use_ema_weights(self) -> Generator[None]:
        """Within the context, gradients are disabled and the network has the averaged weights, if there are any."""

        def swap_live_and_ema_weights() -> None:
            for weight, ema_weight in zip(self.weights, self.ema_weights, strict=False):
                original = weight.clone()
                weight.copy_(ema_weight)
                ema_weight.copy_(original)

        with torch.no_grad():
            swap_live_and_ema_weights()
            yield
            swap_live_and_ema_weights()

    def _run_validation(self, progress_fraction: float) -> None:
        """Validate, export the weights unless their score is worse, and write the history."""
        state = self.state
        state.validation_count = int(progress_fraction * self.schedule.validations)
        self.task.network.eval()
        with self._temporarily_use_ema_weights():
            metrics = self.task.compute_validation_metrics()
            if "score" not in state.exported_metrics or not metrics["score"] > state.exported_metrics["score"]:
                self.task.export_trained_weights()
                state.exported_metrics = metrics
        state.append_metrics_to_history("validation", metrics)
        with write_atomically(self.checkpoint_path.with_suffix(".json")) as temporary_path:
            temporary_path.write_text(json.dumps(state.history))
        summary = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        tqdm.write(f"{self.job.target}, step {state.step}, {state.elapsed_s:.0f} s: {summary}")

    def _resume_from_checkpoint(self) -> None:
        state = read_checkpoint_training_state(self.checkpoint_path)
        if state.fingerprint != self.state.fingerprint:
            raise CospeechError(
                f"{self.job.output_directory} contains an unfinished run with other settings or another corpus. "
                f"Repeat that command to finish it, or delete {self.checkpoint_path} to restart."
            )
        self.state = state
        restore_checkpoint_tensors(self.checkpoint_path, self.task.network, self.optimizers, self.ema_weights)
        tqdm.write(f"Resuming {self.job.target} from step {state.step}.")


def _list_optimizer_parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _all_reduce_gradients(weights: list[Tensor]) -> None:
    """Average the gradients in one all-reduce. Unlike DistributedDataParallel, this allows any module call order."""
    gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    mean: Any = reduce(torch.cat([gradient.flatten() for gradient in gradients]), "mean")
    for weight, gradient in zip(weights, mean.split([weight.numel() for weight in weights]), strict=True):
        weight.grad = gradient.view_as(weight)
