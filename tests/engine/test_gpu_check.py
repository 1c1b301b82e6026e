"""The GPU check on GesTran, with a copy of the model on the CPU as the GPU's."""

from copy import deepcopy

import pytest
import torch
from cospeech.benchmarks.quality.interventions import decode_random_tokens
from cospeech.core.downloads import LANGUAGE_MODEL
from cospeech.core.models.loading import load_model
from cospeech.engine import gpu_check

pytestmark = pytest.mark.skipif(not LANGUAGE_MODEL.find_local_directory(), reason="needs GesTran's language model")


@pytest.fixture
def gpu_model(monkeypatch):
    models = {"cpu": load_model("gestran", "cpu")}
    models["cuda"] = deepcopy(models["cpu"])
    monkeypatch.setattr(gpu_check, "load_model", lambda _, device: models[device])
    gpu_check.measure_gpu_cpu_pose_difference_deg.cache_clear()
    yield models["cuda"]
    gpu_check.measure_gpu_cpu_pose_difference_deg.cache_clear()


def test_bfloat16_rounding_is_within_the_limit(gpu_model):
    for weight in gpu_model.translator.backbone.layers.parameters():
        weight.data = weight.data.bfloat16().float()
    assert 0.5 < gpu_check.measure_gpu_cpu_pose_difference_deg("gestran") < gpu_check.MAX_GPU_DEVIATION_DEG


def test_wrong_tokens_are_rejected(gpu_model):
    with decode_random_tokens(gpu_model), pytest.raises(RuntimeError, match="differs from the CPU's"):
        gpu_check.verify_gpu_output_matches_cpu("gestran")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_real_gpu_is_within_the_limit():
    assert gpu_check.measure_gpu_cpu_pose_difference_deg("gestran") < gpu_check.MAX_GPU_DEVIATION_DEG
