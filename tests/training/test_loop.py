import json
import subprocess
import sys

import pytest
import torch
from cospeech.core.errors import CospeechError
from cospeech.training.checkpoint import TrainingState, read_checkpoint_training_state
from cospeech.training.corpus import Corpus
from cospeech.training.job import TrainingJob, merge_training_setting_overrides
from cospeech.training.loop import TrainingLoop, TrainingSchedule
from safetensors.torch import load_file, save_file
from torch import nn


class RegressionTask:
    """Two optimizers: the first fits y = slope * x, and the second fits the first one's output."""

    def __init__(self, job, slope=3.0):
        self.job, self.slope, self.progress_fractions = job, slope, []
        self.network = nn.ModuleList([nn.Linear(1, 1), nn.Linear(1, 1)])

    def get_modules_per_optimizer(self):
        return [[(module, 1.0)] for module in self.network]

    def compute_training_batch_losses(self, progress_fraction):
        self.progress_fractions.append(progress_fraction)
        x = torch.randn(64, 1)
        y = self.network[0](x)
        yield {"regression": (y - self.slope * x).square().mean()}
        yield {"distillation": (self.network[1](x) - y.detach()).square().mean()}

    def compute_validation_metrics(self):
        return {"error": abs(self.network[0].weight.item() - self.slope)}

    def export_trained_weights(self):
        self.job.output_directory.mkdir(exist_ok=True)
        save_file(self.network.state_dict(), self.job.output_directory / "regression.safetensors")


def make_job(directory, **overrides):
    settings = merge_training_setting_overrides({"steps": 200, "learning_rate": 0.1}, overrides)
    return TrainingJob("regression", Corpus(directory, {}, []), directory, settings, torch.device("cpu"))


def read_exported_slopes(directory):
    weights = load_file(directory / "regression.safetensors")
    return [weights[f"{index}.weight"].item() for index in range(2)]


def interrupt_at_80_percent(stage, progress_fraction):
    if progress_fraction >= 0.8:
        raise KeyboardInterrupt


def test_each_optimizer_converges_and_the_history_is_written(tmp_path):
    job = make_job(tmp_path, ema=0.9)
    assert TrainingLoop(RegressionTask(job), job).run_training()["error"] < 0.05
    assert read_exported_slopes(tmp_path) == pytest.approx([3, 3], abs=0.05)
    assert sorted(path.name for path in (tmp_path / "training").iterdir()) == ["regression.json"]
    assert len(json.loads((tmp_path / "training/regression.json").read_text())["validation error"]) == 4


def test_an_interrupted_run_resumes_from_its_checkpoint_unless_the_settings_changed(tmp_path):
    job = make_job(tmp_path, ema=0.9)
    with pytest.raises(KeyboardInterrupt):
        TrainingLoop(RegressionTask(job), job).run_training(interrupt_at_80_percent)
    changed_job = make_job(tmp_path, learning_rate=0.2)
    with pytest.raises(CospeechError, match="unfinished run"):
        TrainingLoop(RegressionTask(changed_job), changed_job)
    task = RegressionTask(job)
    loop = TrainingLoop(task, job)
    assert task.network[0].weight.item() == pytest.approx(3, abs=0.1)
    assert all(state["step"] == 150 for state in loop.optimizers[1].state.values())
    assert loop.run_training()["error"] < 0.05
    assert (task.progress_fractions[0], len(task.progress_fractions)) == (0.75, 50)


def test_a_format_1_checkpoint_record_is_migrated_and_a_newer_one_is_rejected(tmp_path):
    path = tmp_path / "run.checkpoint"
    record = {"recipe": "[]", "step": 7, "seconds": 1.5, "validations": 2, "kept": {"score": 0.5}, "history": {}}
    save_file({}, path, {"record": json.dumps(record)})
    assert read_checkpoint_training_state(path) == TrainingState("[]", 7, 1.5, 2, {"score": 0.5})
    save_file({}, path, {"record": json.dumps({"format": 99})})
    with pytest.raises(CospeechError, match="newer cospeech"):
        read_checkpoint_training_state(path)


def test_a_step_with_an_infinite_loss_is_skipped(tmp_path):
    class InfiniteLossTask(RegressionTask):
        def compute_training_batch_losses(self, progress_fraction):
            for terms in super().compute_training_batch_losses(progress_fraction):
                factor = torch.inf if len(self.progress_fractions) == 5 else 1
                yield {name: term * factor for name, term in terms.items()}

    job = make_job(tmp_path)
    assert TrainingLoop(InfiniteLossTask(job), job).run_training()["error"] < 0.05


def test_the_learning_rate_follows_a_budget_in_minutes():
    schedule = TrainingSchedule(minutes=2, learning_rate=1)
    fractions = [schedule.compute_training_progress_fraction(10**6, elapsed_s) for elapsed_s in (0, 6, 60, 120)]
    assert list(map(schedule.compute_learning_rate, fractions)) == pytest.approx([0.02, 1, 0.51, 0.02], abs=0.01)


def test_two_processes_average_their_gradients(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]
    loopback_options = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launcher, *loopback_options, __file__, tmp_path], check=True, timeout=600)
    assert read_exported_slopes(tmp_path)[0] == pytest.approx(3, abs=0.15)  # the processes' slopes are 2 and 4


if __name__ == "__main__":
    from pathlib import Path

    from accelerate import PartialState

    processes = PartialState(cpu=True)
    worker_job = make_job(Path(sys.argv[1]), steps=120)
    TrainingLoop(RegressionTask(worker_job, 2.0 + 2 * processes.process_index), worker_job).run_training()
