"""Writes the two records in this directory, from synthetic motion and a tone, in the layout of the TED data sets.

It needs Python 3.7, pyarrow 0.14.1 and numpy 1.17.5, because later versions write another layout or none.
In each, the speaker's left forearm points forwards and waves, and the right one hangs.
"""

import gzip
from pathlib import Path

import numpy as np
import pyarrow

FRAME_COUNT, DURATION_S, START_S = 100, 4, 12.5


def make_joint_positions(joint_count):
    """Return frames x joint_count x 3, with the axes left, up and forwards."""
    pose = np.zeros((FRAME_COUNT, joint_count, 3))
    pose[:, 1] = 0, 0.3, 0
    arms = ((4, 5, 6), (7, 8, 9)) if joint_count == 10 else ((2, 4, 6), (3, 5, 7))
    for side, (sign, (shoulder, elbow, wrist)) in enumerate(zip((1, -1), arms)):  # noqa: B905
        pose[:, shoulder], pose[:, elbow] = (0.2 * sign, 0.25, 0), (0.2 * sign, 0, 0)
        pose[:, wrist] = (0.2, 0, 0.25) if sign > 0 else (-0.2, -0.25, 0)
        pose[:, wrist, 1] += (sign > 0) * 0.1 * np.sin(2 * np.pi * np.arange(FRAME_COUNT) / 25)
        for joint in range(15 if joint_count == 43 else 0):
            finger, segment = divmod(joint, 3)
            pose[:, 8 + 15 * side + joint] = pose[:, wrist] + (0, 0.02 * (2 - finger), 0.08 + 0.03 * segment)
    if joint_count == 10:
        pose[:, 2:4] = (0, 0.45, 0.08), (0, 0.57, 0.02)
    else:
        pose[:, 38:] = (0, 0.42, 0.11), (-0.03, 0.46, 0.08), (0.03, 0.46, 0.08), (-0.07, 0.44, 0), (0.07, 0.44, 0)
    return pose


def make_clip(joint_count, axes, audio_type, duration_s=DURATION_S):
    return {
        "skeletons_3d": (make_joint_positions(joint_count) * axes).astype("float32")[
            : duration_s * FRAME_COUNT // DURATION_S
        ],
        "audio_raw": np.tile(0.2 * np.sin(2 * np.pi * np.arange(80) / 80), 200 * duration_s).astype(audio_type),
        "audio_feat": np.zeros((128, 3), "float16"),
        "words": [["so", START_S - 0.1, START_S + 0.3], ["naïve", START_S + 1, START_S + 1.5]],
        "start_frame_no": 312,
        "end_frame_no": np.int64(412),
        "start_time": START_S,
        "end_time": np.float64(START_S + duration_s),
    }


if __name__ == "__main__":
    for name, layout in {"gesture": (10, (-1, -1, 1), "float32"), "expressive": (43, (1, -1, -1), "float16")}.items():
        record = pyarrow.serialize(
            {"vid": name + "_talk", "clips": [make_clip(*layout), make_clip(*layout, duration_s=1)]}
        )
        Path(__file__).with_name(name + ".gz").write_bytes(gzip.compress(record.to_buffer().to_pybytes()))
