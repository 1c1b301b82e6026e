"""Digests that are stored in users' files. If one changes, their finished batches are regenerated."""

from dataclasses import make_dataclass, replace
from pathlib import Path

import numpy as np
from cospeech.batch.format1 import hash_batch_line_in_legacy_format, hash_value_in_legacy_format
from cospeech.batch.lines import BatchLine
from cospeech.batch.output_manifests import hash_batch_line_inputs, normalize_batch_line_for_hashing
from cospeech.core.direction import Direction
from cospeech.engine.jobs import RigTarget
from cospeech.retarget.curves import KeyingOptions, RigSwitch
from cospeech.retarget.rig import ArmMap, BoneMap, ControlSpaceAnimation, IkArmControls, Rig, RigControls

# The arguments are positional, and include default values, so that reordering fields or changing a default fails.
LINE = BatchLine(
    "é",
    Path("a.npz"),
    None,
    "Hi",
    None,
    "Ann",
    3,
    {"width": 0.5, "device": "cpu", "energy": 0.0},
    "Idle",
    2,
    0.5,
    1.0,
    False,
)
DIRECTION = Direction("Calm", None, 0.5, 7, 0, None, 0.25, 0.0, -0.5, 1.0, 0.0)
CONTROLS = RigControls(
    np.eye(4),
    (("a", "b", 0.5),),
    (RigSwitch("a", "path", "head", 1.0),),
    (IkArmControls("a", "b", 0.0), None),
    (ControlSpaceAnimation("a", np.ones(1), np.eye(4)),),
)
RIG = Rig(
    ("a",),
    np.array([-1], np.int64),
    np.eye(4),
    np.ones(3),
    np.ones(1, bool),
    np.eye(4),
    np.ones(3),
    np.ones(1),
    ("XYZ",),
    (("a", 0),),
    ("b",),
    ("c",),
    ("d",),
    ("e",),
    CONTROLS,
)
ARM = ArmMap("a", "b", "c", "d", {"index": ("e",)}, ("f",))
TARGET = RigTarget(
    RIG,
    BoneMap("a", ("b",), ("c",), "d", ARM, ArmMap("a", "b"), ("neck",)),
    KeyingOptions(24.0, 0, None, 0.02, False, True, ("head",), (1,)),
)


def test_format1_digests_equal_those_of_version_0_1_0():
    assert hash_batch_line_in_legacy_format(normalize_batch_line_for_hashing(LINE)).startswith("1e1d574c88ee3ecf")
    assert hash_value_in_legacy_format([DIRECTION, TARGET]).startswith("ca3a119161ef99b0")


def test_current_digests_are_stable():
    assert hash_batch_line_inputs(LINE).startswith("151931f8d013a467")


def test_format1_digest_ignores_a_later_field_only_at_its_default():
    extended_type = make_dataclass("ExtendedLine", [("has_face", bool, False)], bases=(BatchLine,), frozen=True)
    line = normalize_batch_line_for_hashing(LINE)
    extended_line = extended_type(**vars(line))
    assert hash_batch_line_in_legacy_format(extended_line) == hash_batch_line_in_legacy_format(line)
    assert hash_batch_line_in_legacy_format(replace(extended_line, has_face=True)) != hash_batch_line_in_legacy_format(
        line
    )
