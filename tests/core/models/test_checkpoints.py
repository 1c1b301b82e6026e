"""Pack formats: the migration from format 1, and the rejection of newer or damaged files."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from cospeech.core.errors import CospeechError
from cospeech.core.models.checkpoints import migrate_state_dict, read_weights, read_weights_metadata, write_weights
from cospeech.core.models.gestran.weights import TOKENIZER_FILENAME, load_motion_tokenizer, save_motion_tokenizer
from cospeech.core.models.loading import load_model
from cospeech.core.models.pack import BUNDLED_PACKS_DIRECTORY, PACK_FORMAT_VERSION
from cospeech.core.models.seeg.generation import GENERATOR_FILENAME
from cospeech.core.models.styles import PoseAdapter
from safetensors.torch import load_file, save_file
from torch import nn


@pytest.fixture
def seeg_directory(tmp_path):
    return shutil.copytree(BUNDLED_PACKS_DIRECTORY / "seeg", tmp_path / "pack")


def test_a_format_1_tokenizer_is_migrated_and_saved_in_the_current_format(tmp_path):
    format_1_path = Path(__file__).parents[2] / "compatibility/format_1/gestran_pack" / TOKENIZER_FILENAME
    tokenizer = load_motion_tokenizer(format_1_path.parent, torch.device("cpu"))
    assert torch.equal(tokenizer.downsample.weight.half(), load_file(format_1_path)["to_steps.weight"])
    save_motion_tokenizer(tokenizer, tmp_path)
    assert read_weights_metadata(tmp_path / TOKENIZER_FILENAME)["pack_format"] == str(PACK_FORMAT_VERSION)
    assert load_file(tmp_path / TOKENIZER_FILENAME).keys() == tokenizer.state_dict().keys()
    reloaded = load_motion_tokenizer(tmp_path, torch.device("cpu"))
    assert reloaded.config == tokenizer.config
    torch.testing.assert_close(reloaded.state_dict(), tokenizer.state_dict(), rtol=0, atol=0)


def test_names_are_migrated_inside_containers_and_only_in_their_own_class():
    network = nn.ModuleDict({"out": nn.ModuleList([PoseAdapter()])})
    tensors = dict.fromkeys(["out.0.out.weight", "out.0.gains", "unknown.out"], torch.zeros(1))
    assert list(migrate_state_dict(network, tensors, {})) == [
        "out.0.output_projection.weight",
        "out.0.gains",
        "unknown.out",
    ]
    assert list(migrate_state_dict(network, tensors, {"pack_format": "2"})) == list(tensors)


def test_a_pack_may_hold_files_of_several_formats(seeg_directory):
    expected = load_model("seeg", "cpu").generator
    write_weights(expected.state_dict(), seeg_directory / GENERATOR_FILENAME)
    actual = load_model(seeg_directory, "cpu").generator
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_a_newer_weight_file_is_rejected(tmp_path):
    save_file({"gains": torch.zeros(1)}, tmp_path / "style.safetensors", {"pack_format": str(PACK_FORMAT_VERSION + 1)})
    with pytest.raises(CospeechError, match="newer cospeech"):
        read_weights(tmp_path / "style.safetensors", PoseAdapter())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": PACK_FORMAT_VERSION + 1}, "newer cospeech"),
        ({"model": "other"}, "unknown model 'other'"),
        ({"styles": None}, "missing required key 'styles'"),
        (
            {"settings": {"width": 64, "decoder_width": 16, "negation_and_digits": True}},
            "do not fit its pack.json.*size mismatch",
        ),
    ],
)
def test_an_unusable_manifest_is_rejected_with_the_reason(seeg_directory, changes, message):
    path = seeg_directory / "pack.json"
    manifest = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in manifest.items() if value is not None}))
    with pytest.raises(CospeechError, match=message):
        load_model(seeg_directory, "cpu")


def test_a_truncated_weight_file_is_reported_as_damaged(seeg_directory):
    path = seeg_directory / GENERATOR_FILENAME
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(CospeechError, match="missing or damaged"):
        load_model(seeg_directory, "cpu")
