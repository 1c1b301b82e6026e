import shutil

import numpy as np
import pytest
from cospeech.batch import lines as batch_lines
from cospeech.core.downloads import DownloadableModel
from cospeech.core.models.pack import BUNDLED_PACKS_DIRECTORY
from cospeech.core.motion import Motion
from cospeech.engine import pipeline


@pytest.fixture
def read_statuses(read_report):
    return lambda directory: [row["status"] for row in read_report(directory / "report.csv").values()]


def load_motion_vectors(directory):
    return {path.stem: Motion.load(path).vectors for path in directory.glob("*.npz")}


def test_invalid_line_fails_alone_and_all_lines_share_one_request(
    create_voice_lines, run_batch, read_report, tmp_path, monkeypatch
):
    directory, job_counts, original_run = create_voice_lines(3), [], pipeline.run
    (directory / "broken.wav").write_text("This is not audio.")
    (directory / "._line0.wav").write_text("A macOS resource fork.")
    monkeypatch.setattr(
        pipeline, "run", lambda jobs, *arguments: job_counts.append(len(jobs)) or original_run(jobs, *arguments)
    )
    assert run_batch(directory, "-o", tmp_path / "out") == 1
    rows = read_report(tmp_path / "out/report.csv")
    assert [row["status"] for row in rows.values()] == ["failed", "made", "made", "made"]
    assert "broken.wav" in rows["broken"]["message"]
    assert job_counts == [4]
    assert [word.text for word in Motion.load(tmp_path / "out/line1.npz").words] == ["No,", "never."]


def test_line_that_crashes_the_pipeline_does_not_fail_the_others(
    create_voice_lines, run_batch, read_statuses, tmp_path, monkeypatch
):
    original_run = pipeline.run

    def run_failing_on_line1(jobs, *arguments):
        if any(job.voice.audio.stem == "line1" for job in jobs):
            raise MemoryError
        return original_run(jobs, *arguments)

    monkeypatch.setattr(pipeline, "run", run_failing_on_line1)
    assert run_batch(create_voice_lines(4), "-o", tmp_path) == 1
    assert read_statuses(tmp_path) == ["made", "failed", "made", "made"]


def test_only_changed_lines_are_regenerated_and_a_modified_output_is_kept(
    create_voice_lines, run_batch, read_statuses, tmp_path
):
    directory, output_directory = create_voice_lines(5), tmp_path / "out"
    assert run_batch(directory, "-o", output_directory) == 0
    shutil.copy(directory / "line4.wav", directory / "line0.wav")
    (directory / "line1.json").write_text((directory / "line1.json").read_text().replace("never", "always"))
    (output_directory / "line2.npz").unlink()
    shutil.copy(output_directory / "line4.npz", output_directory / "line3.npz")
    (directory / "line4.wav").touch()
    assert run_batch(directory, "-o", output_directory) == 0
    assert read_statuses(output_directory) == ["made", "made", "made", "kept", "skipped"]
    assert (output_directory / "line3.npz").read_bytes() == (output_directory / "line4.npz").read_bytes()
    run_batch(directory, "-o", output_directory, "--overwrite")
    assert read_statuses(output_directory) == ["skipped", "skipped", "skipped", "made", "skipped"]
    run_batch(directory, "-o", output_directory, "--energy", "0.5")
    assert read_statuses(output_directory) == ["made"] * 5


def test_changed_pack_regenerates_its_lines(create_voice_lines, run_batch, read_statuses, tmp_path):
    directory, pack = create_voice_lines(1), shutil.copytree(BUNDLED_PACKS_DIRECTORY / "seeg", tmp_path / "pack")
    run_batch(directory, "-o", tmp_path, "--model", pack)
    (pack / "pack.json").write_text((pack / "pack.json").read_text() + "\n")
    run_batch(directory, "-o", tmp_path, "--model", pack)
    assert read_statuses(tmp_path) == ["made"]


def test_updated_bundled_pack_regenerates_lines_only_on_request(
    create_voice_lines, run_batch, read_statuses, tmp_path, monkeypatch
):
    directory, packs_directory = create_voice_lines(1), tmp_path / "packs"
    run_batch(directory, "-o", tmp_path)
    manifest_path = shutil.copytree(BUNDLED_PACKS_DIRECTORY / "seeg", packs_directory / "seeg") / "pack.json"
    for module in ("core.models.pack", "batch.output_manifests"):
        monkeypatch.setattr(f"cospeech.{module}.BUNDLED_PACKS_DIRECTORY", packs_directory)
    for options, expected_status in (((), "skipped"), (("--regenerate",), "made"), ((), "skipped")):
        manifest_path.write_text(manifest_path.read_text() + "\n")
        run_batch(directory, "-o", tmp_path, *options)
        assert read_statuses(tmp_path) == [expected_status]


def test_download_regenerates_lines_that_lacked_the_aligner(
    create_voice_lines, run_batch, read_statuses, tmp_path, monkeypatch
):
    directory = create_voice_lines(2)
    (directory / "line0.json").unlink()
    monkeypatch.setattr(DownloadableModel, "find_local_directory", lambda self: None)
    monkeypatch.setattr(DownloadableModel, "download_missing_model_files", lambda self, progress: None)
    monkeypatch.setenv("COSPEECH_CACHE", str(tmp_path / "cache"))
    for options, expected_status in (((), "made"), ((), "skipped"), (("--download",), "made")):
        run_batch(directory, "-o", tmp_path, *options)
        assert read_statuses(tmp_path)[0] == expected_status
    assert read_statuses(tmp_path)[1] == "skipped"


def test_dry_run_reports_errors_and_writes_nothing(create_voice_lines, run_batch, tmp_path, capsys):
    directory = create_voice_lines(2)
    (directory / "jobs.csv").write_text("audio,style\nline0.wav,\nline1.wav,Operatic\nabsent.wav,\n")
    original_paths = set(tmp_path.rglob("*"))
    assert run_batch(directory / "jobs.csv", "--dry-run") == 1
    stdout = capsys.readouterr().out
    assert all(part in stdout for part in ("to make line0", "no style 'Operatic'", "absent.wav", "1 to make"))
    assert set(tmp_path.rglob("*")) == original_paths


def test_motion_is_independent_of_line_order_and_sharding(create_voice_lines, run_batch, read_report, tmp_path):
    directory = create_voice_lines(5)
    shutil.copy(directory / "line0.wav", directory / "line1.wav")
    run_batch(directory, "-o", tmp_path / "one")
    rows = [f"line{index}.wav,line{index}.json" for index in (3, 0, 4, 2, 1)]
    (directory / "jobs.csv").write_text("\n".join(["audio,text", *rows]))
    for shard in ("1/2", "2/2"):
        assert run_batch(directory / "jobs.csv", "-o", tmp_path / "two", "--shard", shard) == 0
    shards = [read_report(tmp_path / f"two/report.{index}-of-2.csv") for index in (1, 2)]
    assert [list(shard) for shard in shards] == [["line0", "line2", "line4"], ["line1", "line3"]]
    unsharded, sharded = load_motion_vectors(tmp_path / "one"), load_motion_vectors(tmp_path / "two")
    assert len(unsharded) == len(sharded) == 5
    for name in unsharded:
        np.testing.assert_allclose(unsharded[name], sharded[name], atol=1e-4)
    assert np.abs(unsharded["line0"] - unsharded["line1"]).max() > 0.01  # Same audio, different name.


def test_interrupted_run_leaves_complete_files_and_a_report(
    create_voice_lines, run_batch, read_statuses, tmp_path, monkeypatch
):
    directory, output_directory, original_save = create_voice_lines(3), tmp_path / "out", Motion.save

    def save_then_interrupt(motion, path):
        original_save(motion, path)
        if "line1" in path.name:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Motion, "save", save_then_interrupt)
        assert run_batch(directory, "-o", output_directory) == 130
    assert read_statuses(output_directory) == ["made", "not run", "not run"]
    assert sorted(path.name for path in output_directory.iterdir()) == [".cospeech", "line0.npz", "report.csv"]
    run_batch(directory, "-o", output_directory)
    assert read_statuses(output_directory) == ["skipped", "made", "made"]


def test_outputs_stay_inside_the_output_directory_and_do_not_collide(
    create_voice_lines, run_batch, read_report, tmp_path
):
    directory, output_directory = create_voice_lines(1), tmp_path / "out"
    names = ("../../escape", "C:\\nul", "aux", "twin", "TWIN")
    (directory / "jobs.csv").write_text(
        "\n".join(["name,audio,text", *(f"{name},line0.wav,line0.json" for name in names)])
    )
    assert run_batch(directory / "jobs.csv", "-o", output_directory, "--format", "bvh") == 1
    assert sorted(path.name for path in output_directory.glob("*.bvh")) == [
        "C__nul.bvh",
        "_._.._escape.bvh",
        "_aux.bvh",
    ]
    assert "2 lines would write" in read_report(output_directory / "report.csv")["twin"]["message"]


def test_report_never_overwrites_the_sheet(create_voice_lines, run_batch, capsys):
    sheet = create_voice_lines(1) / "report.csv"
    sheet.write_text("audio\nline0.wav\n")
    assert run_batch(sheet) == 1
    assert "--report" in capsys.readouterr().err
    assert sheet.read_text() == "audio\nline0.wav\n"


def test_shards_split_an_action_library_but_not_a_shot(tmp_path):
    library, shot = tmp_path / "lines.blend", tmp_path / "shot.blend"
    lines = [batch_lines.BatchLine(name, output) for name in "ab" for output in (library, shot)]
    shards = [batch_lines.select_batch_lines_for_shard(lines, index, 3, library) for index in (1, 2, 3)]
    assert [[(line.name, line.output.name) for line in shard] for shard in shards] == [
        [("a", "lines.1-of-3.blend")],
        [("b", "lines.2-of-3.blend")],
        [("a", "shot.blend"), ("b", "shot.blend")],
    ]


def test_report_of_the_user_is_replaced_only_with_overwrite(create_voice_lines, run_batch, tmp_path, capsys):
    directory = create_voice_lines(1)
    (tmp_path / "report.csv").write_text("user notes")
    assert run_batch(directory, "-o", tmp_path) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "report.csv").read_text() == "user notes"
    assert [run_batch(directory, "-o", tmp_path, "--overwrite"), run_batch(directory, "-o", tmp_path)] == [0, 0]


def test_every_file_of_a_directory_is_a_line_or_is_reported(create_voice_lines, run_batch, capsys):
    directory = create_voice_lines(1)
    for name in ("interview.mp4", "misspelled.txt", "voice.xyz", "gestures/earlier.npz"):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).touch()
    assert run_batch(directory, "--dry-run") == 0
    unused_names = [line.split()[0] for line in capsys.readouterr().out.splitlines() if "is not used" in line]
    assert unused_names == ["interview.mp4", "misspelled.txt", "voice.xyz"]


def test_names_that_differ_only_in_case_are_separate_lines_with_their_own_text(tmp_path):
    for name in ("Yes.wav", "yes.wav", "yes.txt", "No.wav", "no.TXT"):
        (tmp_path / name).touch()
    if len(list(tmp_path.iterdir())) < 5:
        pytest.skip("the file system is case-insensitive")
    lines = batch_lines.find_audio_lines_in_directory(tmp_path, batch_lines.BatchLine())
    assert {line.name: line.text for line in lines} == {
        "No": tmp_path / "no.TXT",
        "Yes": "",
        "yes": tmp_path / "yes.txt",
    }


def test_every_row_of_a_sheet_is_a_line_or_is_reported(create_voice_lines, run_batch, capsys):
    sheet = create_voice_lines(1) / "jobs.csv"
    sheet.write_text("Title\nname,audio,notes\nhello,line0.wav,\n# 1 fan,line0.wav,\n,,\n,,record this\n")
    assert run_batch(sheet, "--dry-run") == 0
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("Row")] == list("146")
