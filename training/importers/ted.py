"""The reader for the LMDBs of TED Gesture and TED Expressive, which have one record of clips per video."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ...core import ted
from ...core.errors import CospeechError
from ...core.skeleton import JOINTS, convert_joints_to_bone_vectors
from ...core.speech import Cue, Word
from .takes import SourceTake, TakeContent, parse_dataset_split_name


def iter_ted_dataset_recordings(database_directory: Path) -> Iterator[SourceTake]:
    """One video is in memory at a time. An unreadable record or database yields a take that raises when it is read."""
    import lmdb

    from .arrow import deserialize_arrow_record

    database_name = database_directory.name
    try:
        with (
            lmdb.open(str(database_directory), readonly=True, lock=False) as environment,
            environment.begin() as transaction,
        ):
            for key, record in transaction.cursor():
                try:
                    video = deserialize_arrow_record(record)
                    video_id, clips = str(video["vid"]), list(video["clips"])
                except (CospeechError, KeyError, TypeError) as error:
                    is_described = isinstance(error, CospeechError)
                    reason = str(error) if is_described else f"The record has no `vid` and `clips`: {error!r}."
                    name = f"{database_name}/{bytes(key).decode(errors='replace')}"
                    yield SourceTake(name, "", partial(_raise_read_error, reason, error))
                    continue
                split = parse_dataset_split_name(database_name)
                for index, clip in enumerate(clips):
                    yield SourceTake(f"{video_id}/{index}", video_id, partial(_parse_ted_clip, clip), split, video_id)
    except lmdb.Error as error:
        yield SourceTake(database_name, "", partial(_raise_read_error, f"Cannot read it as an LMDB: {error}.", error))


def _raise_read_error(reason: str, cause: Exception) -> NoReturn:
    raise CospeechError(reason) from cause


def _parse_ted_clip(clip: Any) -> TakeContent:
    try:
        positions = np.asarray(clip["skeletons_3d"], np.float32)
        samples = np.asarray(clip["audio_raw"], np.float32).ravel()
        start_s = float(clip["start_time"])
        fps = len(positions) / (float(clip["end_time"]) - start_s)
        words = tuple(Word(str(text), start - start_s, end - start_s) for text, start, end in clip["words"])
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise CospeechError(f"The clip does not have the TED layout: {error!r}.") from error
    words = tuple(Word(word.text, max(word.start_s, 0), word.end_s) for word in words if word.end_s > 0)
    if positions.shape[1:] == (ted.TED_GESTURE_JOINT_COUNT, 3):
        parents, children = ted.TED_GESTURE_BONES[:, 0], ted.TED_GESTURE_BONES[:, 1]
        vectors = ted.convert_pose_from_ted_gesture_format(positions[:, children] - positions[:, parents])
    elif positions.shape[1:] == (len(JOINTS), 3):
        vectors = ted.convert_from_ted_expressive_axes(convert_joints_to_bone_vectors(positions))
    else:
        raise CospeechError(f"`skeletons_3d` has shape {positions.shape}; expected frames x (10 or 43) x 3.")
    text = " ".join(word.text for word in words)
    cues = (Cue(text, words[0].start_s, words[-1].end_s, words=words),) if words else ()
    return TakeContent(vectors, fps, samples, cues, positions.shape[1])
