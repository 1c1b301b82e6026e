"""The inputs and results of the pipeline. Depends only on numpy."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.aiming.aims import AimPlan
from ..core.direction import Direction
from ..core.errors import CospeechError
from ..core.motion import Motion
from ..core.speech import Cue
from ..core.types import Array, Progress
from ..retarget.curves import Curves, KeyingOptions
from ..retarget.face.face_rig import FaceRig
from ..retarget.rig import BoneMap, Rig


@dataclass(frozen=True, eq=False)
class AudioClip:
    """A sound strip as plain data. Times are in seconds on the timeline of the mix."""

    name: str
    source: Path | bytes
    """A file path, or the bytes of a packed sound."""
    start_s: float
    end_s: float
    origin_s: float
    """The time at which the source's first sample would play if the clip were not trimmed."""
    volume: float | Array = 1.0
    """A constant gain, or gains sampled uniformly from `start_s` to `end_s`."""
    is_movie: bool = False
    """If true, `origin_s` refers to the first video frame, which may precede the first sample."""
    stream_index: int | None = None
    """An index among the source's audio streams, or None for its default stream."""

    @property
    def stream_key(self) -> tuple[Path | bytes, int | None]:
        """Equal for the clips of one recording."""
        return self.source, self.stream_index

    def shift_audio_clip_in_time(self, offset_s: float) -> "AudioClip":
        """Return a copy that plays `offset_s` seconds later."""
        return replace(
            self, start_s=self.start_s + offset_s, end_s=self.end_s + offset_s, origin_s=self.origin_s + offset_s
        )


AudioSource = Path | Array | tuple[AudioClip, ...]
"""A file, the samples of a `Speech`, or clips to mix."""


@dataclass(frozen=True, eq=False)
class Voice:
    """One character's audio and text, and the audio of the other characters."""

    audio: AudioSource
    cues: Path | str | tuple[Cue, ...] = ()
    """A subtitle file, the content of one, or cues. If empty, the audio is transcribed."""
    speaker: str = ""
    """The character speaks only the cues with this speaker name, and listens during the others."""
    others: tuple[AudioClip, ...] = ()
    """The separate tracks of other characters, during which this character listens."""
    cues_start_s: float = 0.0
    """The audio time that corresponds to time 0 of the cues."""
    language: str | None = None
    """A language code such as `en`, or None to detect the language."""


@dataclass(frozen=True, eq=False)
class RigTarget:
    """A rig to retarget motion onto, with its bone map and keying options."""

    rig: Rig
    bone_map: BoneMap
    keying: KeyingOptions = field(default_factory=KeyingOptions)
    face: FaceRig | None = None

    def retarget_motion_to_keyframe_curves(
        self, motion: Motion, progress: Progress, aims: AimPlan | None = None
    ) -> Curves:
        """Retarget `motion` and reduce it to keyframes. The solver is imported on first use."""
        from ..retarget.face.builder import add_face_curves
        from ..retarget.keyframes.builder import make_curves

        curves = make_curves(motion, self.rig, self.bone_map, self.keying, progress, aims)
        if self.face and motion.face and "face" in self.keying.parts:
            return add_face_curves(curves, motion.face, self.face, self.rig, self.keying)
        return curves


@dataclass(frozen=True, eq=False)
class Job:
    """One take to generate. With a `target`, the result also has curves for that rig."""

    voice: Voice
    model: str = "seeg"
    """The name of a bundled model, or a pack directory."""
    direction: Direction = field(default_factory=Direction)
    target: RigTarget | None = None
    lead_in_s: float = 0.0
    """Silence before the voice. Times in the direction and the result are relative to its start."""
    tail_s: float = 0.0


@dataclass(frozen=True, eq=False)
class JobResult:
    """The motion and curves of a job, or the reason for its failure."""

    motion: Motion | None = None
    curves: Curves | None = None
    notes: tuple[str, ...] = ()
    """Warnings for the user, such as a fallback from the GPU to the CPU."""
    error: str = ""
    """The error message if the job failed, else empty."""

    def raise_if_job_failed(self) -> "JobResult":
        """Raise CospeechError if the job failed, else return this result."""
        if self.error:
            raise CospeechError(self.error)
        return self

    def checked_motion(self) -> Motion:
        """Return the motion, or raise CospeechError if the job failed."""
        motion = self.raise_if_job_failed().motion
        assert motion
        return motion
