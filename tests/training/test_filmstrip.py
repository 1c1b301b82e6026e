import numpy as np
from cospeech.core.lower_body import NEUTRAL_LOWER_BODY, LowerBodyMotion
from cospeech.core.motion import Motion
from cospeech.core.skeleton import ARM_VECTORS, NEUTRAL_POSE
from cospeech.core.speech import Word
from cospeech.training.filmstrip import filmstrip, write_contact_sheet
from PIL import Image


def test_each_cell_shows_its_own_pose_and_captions_are_optional(tmp_path):
    vectors = np.repeat(NEUTRAL_POSE[None], 30, 0)
    vectors[15:, ARM_VECTORS[0]] = (1, 0, 0)
    motion = Motion(vectors, words=(Word("there", 1.0, 2.0),))
    for words in (True, False):
        filmstrip(motion, tmp_path / f"{words}.png", times_s=[0.0, 1.5], words=words)
    captioned, uncaptioned = (np.array(Image.open(tmp_path / f"{words}.png").convert("L")) for words in (True, False))
    rest_extent, pointing_extent = (np.flatnonzero((cell < 100).any(0)).max() for cell in np.hsplit(uncaptioned, 2))
    assert pointing_extent > rest_extent + 60
    assert [cell.any() for cell in np.hsplit(captioned != uncaptioned, 2)] == [False, True]


def test_a_motion_with_a_lower_body_is_drawn_with_its_legs(tmp_path):
    root_transforms, positions = np.tile(np.eye(4), (2, 1, 1)), np.tile(NEUTRAL_LOWER_BODY, (2, 1, 1))
    root_transforms[:, 2, 3] = 1.17
    positions[1, 3:5, 0] += 0.3
    lower_body = LowerBodyMotion(root_transforms, positions, np.ones((2, 2), bool))
    filmstrip(Motion(np.tile(NEUTRAL_POSE, (2, 1, 1)), lower_body=lower_body), tmp_path / "a.png")
    feet = np.array(Image.open(tmp_path / "a.png").convert("L"))[420:]
    narrow_extent, wide_extent = (np.flatnonzero((cell < 100).any(0)).max() for cell in np.hsplit(feet, 2))
    assert wide_extent > narrow_extent + 50


def test_accented_letters_have_their_own_glyphs(tmp_path):
    sheets = set()
    for letter in "ñéж":
        write_contact_sheet([Image.new("RGB", (60, 20))], [0.5], [Word(letter, 0, 1)], tmp_path / "sheet.png", 1)
        sheets.add((tmp_path / "sheet.png").read_bytes())
    assert len(sheets) == 3
