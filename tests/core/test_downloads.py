import hashlib
from dataclasses import replace

import huggingface_hub
import pytest
from cospeech.core import downloads
from cospeech.core.downloads import MODELS_DIRECTORY_VARIABLE, DownloadableModel
from cospeech.core.errors import CospeechError

MODEL = DownloadableModel("maker/little", "The little model", 2)


@pytest.fixture
def requested_files(tmp_path, monkeypatch):
    """Replace the hub's download function with a fake, and return the list of file names that it receives."""
    file_names = []

    def download_fake_file(repo, name, revision, tqdm_class):
        file_names.append(name)
        with tqdm_class(total=10**6, initial=0, unit="B") as bar:
            bar.update(10**6)
        (tmp_path / "little").mkdir(exist_ok=True)
        (tmp_path / "little" / name).touch()

    monkeypatch.setenv(MODELS_DIRECTORY_VARIABLE, str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_fake_file)
    return file_names


def test_requiring_a_missing_model_does_not_download_it(requested_files):
    with pytest.raises(CospeechError, match=r"little model is not downloaded.*2 MB"):
        MODEL.require_downloaded_model_directory()
    assert not requested_files


def test_download_reports_progress_and_requests_each_data_file_once(requested_files, tmp_path):
    reports = []
    assert (
        MODEL.download_missing_model_files(lambda *report: reports.append(report))
        == MODEL.download_missing_model_files()
        == tmp_path / "little"
    )
    assert ("Downloading little (2 MB)", 0.5) in reports
    assert len(requested_files) == len(set(requested_files))
    assert all(name.endswith((".json", ".safetensors")) for name in requested_files)


def test_cancelled_download_is_not_found_as_complete(requested_files):
    def cancel_on_last_file(stage, fraction):
        if len(requested_files) == len(downloads._MODEL_FILES):
            raise InterruptedError

    with pytest.raises(InterruptedError):
        MODEL.download_missing_model_files(cancel_on_last_file)
    assert MODEL.find_local_directory() is None


def test_weights_with_another_digest_are_refused_and_deleted(requested_files):
    with pytest.raises(CospeechError, match=r"maker/little has SHA-256 e3b0c442.*expected 1234"):
        replace(MODEL, weights_sha256="1234").download_missing_model_files()
    assert MODEL.find_local_directory() is None
    assert replace(MODEL, weights_sha256=hashlib.sha256().hexdigest()).download_missing_model_files().is_dir()


def test_a_cached_copy_of_another_revision_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    snapshot = tmp_path / "models--maker--little/snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    for name in downloads._MODEL_FILES:
        (snapshot / name).touch()
    assert replace(MODEL, revision="a" * 40).find_local_directory() == snapshot
    assert replace(MODEL, revision="b" * 40).find_local_directory() is None


def test_offline_error_states_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(CospeechError, match=f"Cannot download maker/little.*connection.*{MODELS_DIRECTORY_VARIABLE}"):
        MODEL.download_missing_model_files()
