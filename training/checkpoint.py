"""The checkpoint of an unfinished training run: one safetensors file, with a JSON record in its metadata.

The tensors are `network/<name>`, `average/<index>` and `optimiser/<optimizer>/<parameter>/<name>`. Format 2 renames
keys of the record. The network's names follow the pack format, which the metadata also records.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from ..core.files import write_atomically
from ..core.formats import reject_newer_format_version
from ..core.models.checkpoints import FORMAT_METADATA, migrate_state_dict, read_weights_metadata

CHECKPOINT_FORMAT_VERSION = 2
_FORMAT_1_RECORD_KEYS = {
    "recipe": "fingerprint",
    "seconds": "elapsed_s",
    "validations": "validation_count",
    "kept": "exported_metrics",
}


@dataclass
class TrainingState:
    """The part of a checkpoint that is not tensors. The field names are the keys of the stored record."""

    fingerprint: str
    """From `TrainingJob.compute_training_resume_fingerprint`."""
    step: int = 0
    elapsed_s: float = 0.0
    validation_count: int = 0
    exported_metrics: dict[str, float] = field(default_factory=dict[str, float])
    """The validation metrics of the weights in the output directory."""
    history: dict[str, list[tuple[int, float]]] = field(default_factory=dict[str, list[tuple[int, float]]])
    """Series of (step, value), with names such as `validation arms_deg`."""

    def append_metrics_to_history(self, stage: str, metrics: dict[str, float]) -> None:
        """Append `metrics` to the history at the current step, with `stage` as the prefix of their names."""
        for name, value in metrics.items():
            self.history.setdefault(f"{stage} {name}", []).append((self.step, value))


def write_checkpoint(
    path: Path, state: TrainingState, network: nn.Module, optimizers: Sequence[Optimizer], ema_weights: Sequence[Tensor]
) -> None:
    """Write atomically and in full precision. Frozen parameters are omitted."""
    frozen_names = {
        name for name, weight in network.named_parameters(remove_duplicate=False) if not weight.requires_grad
    }
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items() if name not in frozen_names}
    tensors |= {f"average/{index}": weight for index, weight in enumerate(ema_weights)}
    for optimizer_index, optimizer in enumerate(optimizers):
        for parameter_index, parameter_state in optimizer.state_dict()["state"].items():
            prefix = f"optimiser/{optimizer_index}/{parameter_index}"
            tensors |= {f"{prefix}/{name}": tensor for name, tensor in parameter_state.items()}
    cpu_tensors = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    record = json.dumps({"format": CHECKPOINT_FORMAT_VERSION} | vars(state))
    with write_atomically(path) as temporary_path:
        save_file(cpu_tensors, temporary_path, {"record": record, **FORMAT_METADATA})


def read_checkpoint_training_state(path: Path) -> TrainingState:
    """Read only the record, migrated to the current format. Raises `CospeechError` if the format is newer."""
    record = json.loads(read_weights_metadata(path)["record"])
    version = record.pop("format", 1)
    reject_newer_format_version(version, CHECKPOINT_FORMAT_VERSION, path)
    if version == 1:
        record = {_FORMAT_1_RECORD_KEYS.get(key, key): value for key, value in record.items()}
    return TrainingState(**record)


def restore_checkpoint_tensors(
    path: Path, network: nn.Module, optimizers: Sequence[Optimizer], ema_weights: Sequence[Tensor]
) -> None:
    """Load in place what `write_checkpoint` stored for these three arguments."""
    optimizer_states = [defaultdict[int, dict[str, Tensor]](dict) for _ in optimizers]
    network_state: dict[str, Tensor] = {}
    for key, tensor in load_file(path).items():
        section, *components = key.split("/")
        if section == "network":
            network_state[components[0]] = tensor
        elif section == "average":
            ema_weights[int(components[0])].copy_(tensor)
        else:
            optimizer_states[int(components[0])][int(components[1])][components[2]] = tensor.clone()
    # strict=False, because the frozen parameters are not stored.
    network.load_state_dict(migrate_state_dict(network, network_state, read_weights_metadata(path)), strict=False)
    for optimizer, optimizer_state in zip(optimizers, optimizer_states, strict=True):
        optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(optimizer_state)})
