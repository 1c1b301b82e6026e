"""A third model needs only its own directory and one registry entry."""

import subprocess
import sys

import numpy as np
import pytest
from cospeech.core.direction import Direction
from cospeech.core.downloads import ALIGNER_MODEL, DownloadableModel
from cospeech.core.models.generation import generate_motions
from cospeech.core.models.loading import load_model
from cospeech.core.models.registry import MODELS, ModelSpec, list_model_downloads
from cospeech.core.skeleton import NEUTRAL_POSE
from cospeech.core.speech import SAMPLE_RATE, Speech
from cospeech.training.train import train_named_model

TOY_DOWNLOAD = DownloadableModel("example/toy", "The toy model's download", 1)
TOY_FILES = {
    "__init__.py": "",
    "toy.toml": "[bundled]\nsteps = 2\nvalidations = 1\nbatch_size = 2\n",
    "generation.py": """
import numpy as np
from cospeech.core.gestures import MEANINGS
from cospeech.core.models.base import ModelOutput
from cospeech.core.models.checkpoints import read_weights
from cospeech.core.pose import CODE_SIZE, NEUTRAL_CODE, PoseDecoder
from torch import nn, tensor


class ConstantPose(nn.Module):
    def __init__(self):
        super().__init__()
        self.code = nn.Parameter(tensor(NEUTRAL_CODE))


class ToyModel:
    def __init__(self, pack, device):
        self.pack, self.device, self.network = pack, device, ConstantPose()
        self.network.load_state_dict(read_weights(pack.directory / "toy.safetensors", self.network))

    def generate_outputs(self, lines, seeds, temperature, progress):
        codes = [self.network.code.detach().expand(line.frame_count, CODE_SIZE) for line in lines]
        return [ModelOutput(PoseDecoder()(code).numpy(), np.zeros((len(code), 1 + len(MEANINGS)))) for code in codes]


load_gesture_model_from_pack = ToyModel
""",
    "training.py": """
from cospeech.core.models.checkpoints import write_weights
from cospeech.core.models.pack import Pack
from cospeech.training.batches import BatchSampler

from .generation import ConstantPose


class ToyTask:
    def __init__(self, job):
        self.job, self.network = job, ConstantPose().to(job.device)
        self.batches = BatchSampler(job.corpus.iter_corpus_recordings("train"), job.device)

    def get_modules_per_optimizer(self):
        return [[(self.network, 1.0)]]

    def compute_training_batch_losses(self, progress_fraction):
        batch = self.batches.sample_random_training_batch(self.job.settings["batch_size"], 4)
        yield {"pose": (batch.codes - self.network.code).square().mean()}

    def compute_validation_metrics(self):
        return {"code_norm": self.network.code.norm().item()}

    def export_trained_weights(self):
        write_weights(self.network.state_dict(), self.job.output_directory / "toy.safetensors")
        Pack(self.job.output_directory, "toy", self.job.corpus.styles, {}).save_model_pack_manifest()


task = ToyTask
""",
}


@pytest.fixture
def registered_toy_model(tmp_path, monkeypatch):
    (tmp_path / "toy_model").mkdir()
    for filename, text in TOY_FILES.items():
        (tmp_path / "toy_model" / filename).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    spec = ModelSpec("toy", "Toy", "One pose", (TOY_DOWNLOAD,), "toy_model.generation", {"toy": "toy_model.training"})
    monkeypatch.setitem(MODELS, spec.name, spec)


@pytest.mark.usefixtures("registered_toy_model")
def test_a_registered_model_trains_and_generates(toy_corpus, tmp_path):
    directory = tmp_path / "pack"
    train_named_model("toy", toy_corpus, directory, device="cpu")
    assert (directory / "README.md").is_file()
    model, speech = load_model(directory, "cpu"), Speech(np.zeros(SAMPLE_RATE, np.float32))
    (motion,) = generate_motions(model, [speech], [Direction(style="Toy")])
    np.testing.assert_allclose(motion.vectors, np.tile(NEUTRAL_POSE, (speech.frame_count, 1, 1)), atol=0.02)
    assert model.pack.downloads == (ALIGNER_MODEL, TOY_DOWNLOAD)
    assert TOY_DOWNLOAD in list_model_downloads()


def test_the_registry_and_pack_manifests_do_not_import_torch():
    code = "import sys, cospeech.core.models.pack; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
