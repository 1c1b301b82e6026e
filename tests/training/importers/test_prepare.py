import gzip
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from cospeech.cli.main import main
from cospeech.core.errors import CospeechError
from cospeech.core.models.loading import load_model
from cospeech.core.skeleton import ARM_VECTORS, VECTOR_INDEX
from cospeech.core.speech import Speech, Word
from cospeech.core.types import ignore_progress
from cospeech.training.batches import BatchSampler
from cospeech.training.corpus import Corpus
from cospeech.training.importers.writer import write_single_take_corpus
from cospeech.training.train import train_named_model


def write_takes(write_input, *names):
    for name in names:
        write_input(f"{name}.bvh")
        write_input(f"{name}.wav")


def index_by_take(corpus, report, field):
    return {report.kept[entry.name]: getattr(entry, field) for entry in corpus.entries}


def test_a_take_keeps_its_motion_and_words_and_can_be_trained_on(
    write_input, run_import, waving_vectors, measure_angles_deg
):
    write_input("hero/bvh/line 1.BVH")
    write_input("hero/wav/Line 1.wav", duration_s=4.4)
    write_input("hero/tsv/line 1.tsv", "0.5\t0.9\tWell,\n1.0\t1.2\t#\n2\t2.5\tno.\n4.2\t4.3\tlate\n")
    corpus = Corpus.load_corpus_index(run_import()[0].directory)
    (recording,) = corpus.iter_corpus_recordings("train")
    assert list(corpus.styles) == ["hero"]
    assert recording.conditions.words == (Word("Well,", 0.5, 0.9), Word("no.", 2, 2.5))
    assert measure_angles_deg(recording.vectors[:60], waving_vectors[:60]).max() < 4
    assert (
        BatchSampler(corpus.iter_corpus_recordings("train"), "cpu")
        .sample_random_training_batch(2, 34)
        .codes.isfinite()
        .all()
    )


def test_unusable_takes_are_dropped_with_a_reason(write_input, run_import, bvh_text):
    write_takes(write_input, "good", "damaged", "short", "silent", "long", "still")
    write_input("mute.bvh")
    write_input("._good.bvh", "a resource fork")
    write_input("damaged.bvh", bvh_text[:900])
    write_input("short.wav", duration_s=2.8)
    write_input("silent.wav", gain=0)
    write_input("long.wav", duration_s=9)
    rows = bvh_text.splitlines()
    write_input("still.bvh", "\n".join(rows[:-121] + rows[-1:] * 121))
    corpus, report = run_import()
    assert list(report.kept.values()) == ["good"]
    expected = {"damaged": "not a BVH", "long": "synchronized", "mute": "no audio", "short": "3 s", "silent": "silent"}
    for name, reason in report.dropped:
        assert (expected | {"still": "do not move"})[name] in reason
    assert len(json.loads((corpus.directory / "report.json").read_bytes())["dropped"]) == 6


@pytest.mark.parametrize("row", ["0.5;0.9;no", "nan\t1\tno", "2\t1\tno"])
def test_malformed_word_times_are_rejected(write_input, run_import, row):
    write_takes(write_input, "a")
    write_input("a.tsv", f"start\tend\tword\n{row}\n")
    with pytest.raises(CospeechError, match="line 2"):
        run_import()


def test_whisper_tsv_is_read_in_milliseconds_and_a_directory_names_the_speaker(write_input, run_import):
    write_takes(write_input, "Hero/01_intro_2", "Villain/02_intro_1")
    write_input("Hero/01_intro_2.tsv", "start\tend\ttext\n0\t1500\tHello there.\n2000\t3900\tFriend.\n")
    corpus = run_import()[0]
    assert set(corpus.styles) == {"Hero", "Villain"}
    words = next(corpus.iter_corpus_recordings("train")).conditions.words
    assert [word.text for word in words] == ["Hello", "there.", "Friend."]
    assert 1 < words[-1].start_s < 4


def test_a_subset_has_the_requested_size_and_a_damaged_corpus_is_reported(write_input, run_import):
    write_takes(write_input, *"abcde")
    corpus = run_import()[0]
    assert len(list(corpus.iter_corpus_recordings("train", 3))) == 3
    (corpus.directory / "000000.npz").write_bytes(b"PK")
    with pytest.raises(CospeechError, match=r"000000\.npz is missing or damaged"):
        list(corpus.iter_corpus_recordings("train"))
    (corpus.directory / "corpus.json").write_text("{}")
    with pytest.raises(CospeechError, match="not a corpus"):
        Corpus.load_corpus_index(corpus.directory)


def test_a_speaker_does_not_get_another_speakers_audio(write_input, run_import):
    write_takes(write_input, "ann/01")
    write_input("bob/01.bvh")
    assert [name for name, _ in run_import()[1].dropped] == ["bob/01"]


def test_recordings_are_held_out_whole_and_with_their_mirrored_copies(write_input, run_import):
    write_takes(
        write_input,
        *(f"00{index}_Happy_0_{copy}x_1_0" for index in range(3) for copy in ("", "mirror_")),
        "2_scott_0_1_1",
    )
    corpus, report = run_import()
    held_out = [name for name, split in index_by_take(corpus, report, "split").items() if split != "train"]
    assert held_out == ["002_Happy_0_mirror_x_1_0", "002_Happy_0_x_1_0"]
    assert list(corpus.styles) == ["Happy", "scott"]
    assert len(next(corpus.iter_corpus_recordings("validation")).samples) == 64000


def test_held_out_speakers_are_assigned_a_trained_style(write_input, run_import):
    write_takes(write_input, "ann/1", "bob/1", "cy/1", "cy/2")
    corpus, report = run_import(split_by="speaker")
    assert list(index_by_take(corpus, report, "split").values()) == ["train", "train", "validation", "validation"]
    assert set(corpus.styles) == {"ann", "bob"}
    assert all(recording.conditions.style.sum() == 1 for recording in corpus.iter_corpus_recordings("validation"))


def test_a_data_sets_own_split_is_kept(write_input, run_import):
    write_takes(write_input, "a", "b", "tst/c")
    write_input("train_test_split.csv", "id,type\na,val\nb,additional\n")
    assert index_by_take(*run_import(), "split") == {"a": "validation", "b": "train", "tst/c": "test"}


def test_an_existing_directory_is_not_overwritten(write_input, run_import, tmp_path):
    write_takes(write_input, "a")
    run_import()
    with pytest.raises(CospeechError, match="already exists"):
        run_import()
    assert len(Corpus.load_corpus_index(tmp_path / "corpus").entries) == 1


def test_a_failed_import_leaves_no_files(write_input, run_import, tmp_path):
    write_input("mute.bvh")
    with pytest.raises(CospeechError, match="mute: It has no audio"):
        run_import()
    assert [path.name for path in tmp_path.iterdir()] == ["takes"]


def test_the_command_prints_dropped_takes_and_styles(write_input, tmp_path, capsys):
    write_takes(write_input, "a")
    write_input("mute.bvh")
    main(["prepare", str(tmp_path / "takes"), "-o", str(tmp_path / "out"), "--speaker", "Hero", "--no-transcribe"])
    output = capsys.readouterr().out
    assert "Dropped mute: It has no audio" in output
    assert "Styles: Hero" in output


def test_one_animation_becomes_a_corpus(tmp_path, waving_vectors, measure_angles_deg):
    speech = Speech(np.sin(np.arange(80000, dtype=np.float32) / 9), (Word("hi", 1, 2),))
    corpus = write_single_take_corpus(tmp_path, waving_vectors, speech, "Hero")
    (recording,) = Corpus.load_corpus_index(tmp_path).iter_corpus_recordings("train")
    assert list(corpus.styles) == ["Hero"]
    assert measure_angles_deg(recording.vectors, waving_vectors).max() < 4


def write_ted_database(directory, *records):
    lmdb = pytest.importorskip("lmdb")
    directory.mkdir(parents=True)
    with lmdb.open(str(directory), map_size=2**22) as environment, environment.begin(write=True) as transaction:
        for index, record in enumerate(records):
            transaction.put(b"%010d" % index, record)


def read_ted_record(name):
    return gzip.decompress((Path(__file__).parent / "ted_records" / f"{name}.gz").read_bytes())


@pytest.mark.parametrize(("name", "joint_count"), [("gesture", 10), ("expressive", 43)])
def test_ted_records_from_pyarrow_0_14_are_imported(tmp_path, run_import, name, joint_count):
    for directory in ("lmdb_train", "lmdb_train_cache", "val"):
        write_ted_database(tmp_path / "takes" / directory, read_ted_record(name))
    corpus, report = run_import()
    assert (corpus.joint_count, list(corpus.styles)) == (joint_count, [f"{name}_talk"])
    assert [(entry.split, entry.frames) for entry in corpus.entries] == [("train", 60), ("validation", 60)]
    assert [take for take, _ in report.dropped] == [f"{name}_talk/1"] * 2
    recording = next(corpus.iter_corpus_recordings("train"))
    assert [(word.text, word.start_s, round(word.end_s, 3)) for word in recording.conditions.words] == [
        ("so", 0, 0.3),
        ("naïve", 1, 1.5),
    ]
    pose = recording.vectors[0]
    assert np.allclose(pose[ARM_VECTORS[:, 1]], [(0, -1, 0), (0, 0, -1)], atol=0.06)
    assert pose[VECTOR_INDEX["shoulder.L"], 0] > 0.9
    assert pose[VECTOR_INDEX["nose"], 1] < -0.4
    assert recording.vectors[:15, ARM_VECTORS[0, 1], 2].argmax() == 4


def test_a_ten_joint_corpus_trains_a_model_that_outputs_the_full_skeleton(tmp_path, run_import):
    write_ted_database(tmp_path / "takes" / "train", read_ted_record("gesture"))
    corpus, small_settings = run_import()[0], {"width": 48, "batch": 2, "windows": 2, "validations": 1, "ema": 0.0}
    metrics = train_named_model("seeg", corpus.directory, tmp_path / "pack", overrides=small_settings | {"steps": 60})
    assert metrics["arms_deg"] < 12
    recording = next(corpus.iter_corpus_recordings("train"))
    (output,) = load_model(tmp_path / "pack", "cpu").generate_outputs(
        [recording.conditions], [0], None, ignore_progress
    )
    assert output.vectors.shape == recording.vectors.shape
    assert output.vectors[:, ARM_VECTORS[0, 1], 1].mean() < -0.7  # the left forearm points forwards, as recorded


def test_damaged_ted_records_are_dropped_and_the_rest_kept(tmp_path, run_import):
    record = read_ted_record("gesture")
    write_ted_database(tmp_path / "takes" / "train", b"", record[:300], record[: len(record) // 2], record)
    (tmp_path / "takes" / "val").mkdir()
    (tmp_path / "takes" / "val" / "data.mdb").write_bytes(b"not a database" * 999)
    _, report = run_import()
    assert list(report.kept.values()) == ["gesture_talk/0"]
    assert [name for name, _ in report.dropped] == [
        *(f"train/{index:010}" for index in range(3)),
        "gesture_talk/1",
        "val",
    ]


@pytest.mark.parametrize(("library", "filename"), [("lmdb", "z/data.mdb"), ("pysubs2", "a.srt")])
def test_a_missing_library_is_reported_before_any_take_is_read(write_input, run_import, monkeypatch, library, filename):
    write_takes(write_input, "a")
    write_input(filename)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(CospeechError, match=f"pip install {library}"):
        run_import(on_take=pytest.fail)


def test_an_empty_training_split_is_reported_before_any_take_is_read(write_input, run_import):
    write_takes(write_input, "val/a", "test/b")
    write_input("train/no_audio.bvh")
    with pytest.raises(CospeechError, match=r"left for training.*test, validation"):
        run_import(on_take=pytest.fail)
    assert run_import(split_by="speaker")[0].count_frames_in_corpus_split("train")
