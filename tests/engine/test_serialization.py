import json
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path

import numpy as np
import pytest
from cospeech.core.direction import Direction, Pin
from cospeech.core.speech import Cue, Word
from cospeech.engine import serialization
from cospeech.engine.jobs import AudioClip, Job, Voice


def round_trip_message(value, directory):
    serialization.write_ipc_message_file(value, directory / "message")
    return serialization.read_ipc_message_file(directory / "message")


def test_job_round_trips_unchanged(tmp_path):
    cues = (Cue('é "x"\n\udcff', 0.1, None, "Ann", (Word("x", 0, float("inf")),)),)
    clips = (AudioClip("a", b"\x00\n\xff", 0, 1, -2), AudioClip("b", Path("my dir/é.wav"), 1, 2, 0))
    pin = Pin(3, np.random.default_rng(0).normal(size=(42, 3)))
    job = round_trip_message(Job(Voice(clips, cues), direction=Direction(seed=2**70, pins=(pin,))), tmp_path)
    assert job.voice.cues == cues
    assert [clip.source for clip in job.voice.audio] == [b"\x00\n\xff", Path("my dir/é.wav")]
    assert job.direction.seed == 2**70
    assert (job.direction.pins[0].vectors == pin.vectors).all()


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((0, 3)),
        np.array(2.5),
        np.arange(12).reshape(3, 4).T[::2],
        np.array([True, False]),
        np.array(["é", "ab"]),
    ],
)
def test_arrays_keep_their_shape_and_dtype_and_are_writable(array, tmp_path):
    _, restored = round_trip_message((np.ones(3, np.uint8), array), tmp_path)
    np.testing.assert_array_equal(restored, array, strict=True)
    assert restored.flags.writeable and restored.flags.aligned


def test_collections_keep_their_type(tmp_path):
    value = {("a", 1): ["array", "tuple"], 2: ({"b"}, frozenset({3}), (), None, True)}
    assert round_trip_message(value, tmp_path) == value


def test_packed_sound_is_stored_once_for_all_its_clips(tmp_path):
    clips = round_trip_message([AudioClip("a", bytes(10_000), start, start + 1, 0) for start in range(20)], tmp_path)
    assert (tmp_path / "message").stat().st_size < 20_000
    assert clips[0].source is clips[-1].source


def test_digest_is_equal_only_for_equal_content():
    assert serialization.hash_content(Voice(np.ones(4))) == serialization.hash_content(Voice(np.ones(4)))
    assert len({serialization.hash_content(value) for value in (np.ones(4), np.ones((2, 2)), np.ones(4) * 2)}) == 3


def test_digest_ignores_class_and_field_names():
    original = make_dataclass("Original", ["first", ("second", float, 0.0)])
    renamed = make_dataclass("Renamed", ["alpha", ("beta", float, 0.0)])
    assert serialization.hash_content(original("a", 0.5)) == serialization.hash_content(renamed("a", 0.5))


def test_digest_ignores_an_appended_field_only_at_its_default():
    original = make_dataclass("Original", ["name"])
    extended = make_dataclass(
        "Extended", ["name", ("gain", float, 1.0), ("matrix", object, field(default_factory=lambda: np.eye(2)))]
    )
    digest = serialization.hash_content(original("a"))
    assert serialization.hash_content(extended("a", 1, np.eye(2))) == digest
    assert serialization.hash_content(extended("a", 2.0)) != digest
    assert serialization.hash_content(extended("a", matrix=np.zeros((2, 2)))) != digest


def test_digest_distinguishes_fields_types_and_nesting():
    values = [Direction(energy=0.5), Direction(width=0.5), "1", 1, b"1", Path("1"), ("a,b",), ("a", "b"), [["a"], "b"]]
    assert len({serialization.hash_content(value) for value in values}) == len(values)


def test_only_dataclasses_of_this_package_are_serialized(tmp_path):
    @dataclass
    class ForeignDataclass:
        value: int

    for value in (ForeignDataclass(1), print, np.array([print])):
        with pytest.raises(TypeError):
            round_trip_message(value, tmp_path)
    (tmp_path / "message").write_text(json.dumps(["dataclass", ".core.files:write_atomically", {"path": "x"}]))
    with pytest.raises(TypeError, match="not a dataclass"):
        serialization.read_ipc_message_file(tmp_path / "message")
