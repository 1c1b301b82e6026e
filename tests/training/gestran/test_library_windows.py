import json

import numpy as np
from cospeech.core import pose
from cospeech.training.gestran.library_windows import sample_augmented_library_windows


def test_a_clip_shorter_than_the_window_gives_valid_poses_with_varied_hand_shapes(shared, tmp_path):
    rows = json.loads((shared / "motion/index.json").read_bytes())
    row = next(row for row in rows if row["kind"] == "gesture" and row["fingers"])
    (tmp_path / "index.json").write_text(json.dumps([row | {"file": str(shared / "motion" / row["file"])}]))
    windows = sample_augmented_library_windows(tmp_path, 600, np.random.default_rng(0))
    assert windows.shape == (12, 600, pose.CODE_SIZE)
    np.testing.assert_allclose(np.linalg.norm(windows.reshape(-1, 3), axis=1), 1, atol=1e-4)
    np.testing.assert_array_equal(windows[:, -1], windows[:, -2])  # the last frame is held
    assert windows[1::2, 0, pose.FINGER].std(0).mean() > 0.05  # the windows that are not mirrored
