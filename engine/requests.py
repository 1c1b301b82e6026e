"""The requests that Blender sends to the engine.

Blender constructs a request and the engine executes it, so libraries other than numpy are imported in
`execute_request`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from ..core.downloads import DownloadableModel
from ..core.motion import Motion
from ..core.speech import Cue, Tag, Word
from ..core.types import Progress
from .jobs import AudioClip, AudioSource, Job, JobResult, RigTarget, Voice

ResultT = TypeVar("ResultT", covariant=True)


class EngineRequest(Protocol[ResultT]):
    """Implemented by frozen dataclasses of this package, which `serialization` can transfer."""

    def execute_request(self, progress: Progress) -> ResultT:
        """Run in the engine process and return a serializable value."""
        ...


@dataclass(frozen=True)
class GenerateRequest:
    """Generate motion, and curves for the jobs that have a target."""

    jobs: tuple[Job, ...]
    device: str = "auto"

    def execute_request(self, progress: Progress) -> tuple[JobResult, ...]:
        """Return one result per job, in order."""
        from . import pipeline

        return tuple(pipeline.run(self.jobs, self.device, progress))


@dataclass(frozen=True)
class WarmupRequest:
    """Load a model and align a voice's words in advance, to shorten the first generation."""

    model: str
    device: str = "auto"
    voice: Voice | None = None

    def execute_request(self, progress: Progress) -> None:
        """Fill the engine's model, audio and alignment caches."""
        from . import pipeline

        pipeline.warm_up_models(self.model, self.device, self.voice, progress)


@dataclass(frozen=True)
class TranscribeRequest:
    """Align a voice's text with its audio, or transcribe the audio if there is no text."""

    voice: Voice
    device: str = "auto"

    def execute_request(self, progress: Progress) -> tuple[Cue, ...]:
        """Return timed cues for subtitles."""
        from . import pipeline

        return pipeline.align_or_transcribe_voice(self.voice, self.device, progress)


@dataclass(frozen=True)
class SpokenWordsRequest:
    """Time the words of one character without generating motion."""

    voice: Voice
    device: str = "auto"

    def execute_request(self, progress: Progress) -> tuple[tuple[Word, ...], tuple[Tag, ...]]:
        """Return the words, and the tags of the text."""
        from . import pipeline

        return pipeline.find_spoken_words_and_tags(self.voice, self.device, progress)


@dataclass(frozen=True)
class RetargetRequest:
    """Retarget a motion file onto a rig."""

    path: Path
    target: RigTarget

    def execute_request(self, progress: Progress) -> JobResult:
        """Return the loaded motion with its curves."""
        motion = Motion.load(self.path)
        return JobResult(motion, self.target.retarget_motion_to_keyframe_curves(motion, progress))


@dataclass(frozen=True)
class DetectSpeechRequest:
    """Classify clips as speech or as music and noise."""

    clips: tuple[AudioClip, ...]

    def execute_request(self, progress: Progress) -> tuple[bool, ...]:
        """Return one flag per clip, true for speech."""
        from .speech_detection import detect_which_clips_contain_speech

        return detect_which_clips_contain_speech(self.clips, progress)


@dataclass(frozen=True)
class DetectSpeakersRequest:
    """Assign timed cues to speakers by their voices."""

    audio: AudioSource
    cues: tuple[Cue, ...]
    speaker_count: int

    def execute_request(self, progress: Progress) -> tuple[tuple[int, ...], ...]:
        """Return a speaker index for each word of a cue that has `words`, and one for any other cue."""
        from ..core.speakers.diarization import assign_speakers_to_cues
        from .speech_preparation import load_non_silent_audio_samples

        return assign_speakers_to_cues(
            load_non_silent_audio_samples(self.audio), self.cues, self.speaker_count, progress
        )


@dataclass(frozen=True)
class TranscribeDialogueRequest:
    """Find the speakers' turns in a recording, and transcribe each speaker."""

    audio: AudioSource
    speaker_count: int
    device: str = "auto"

    def execute_request(self, progress: Progress) -> tuple[Cue, ...]:
        """Return timed cues with speakers, for subtitles."""
        from ..core.speakers.transcription import transcribe_dialogue
        from . import pipeline
        from .speech_preparation import load_non_silent_audio_samples

        return transcribe_dialogue(
            load_non_silent_audio_samples(self.audio),
            self.speaker_count,
            lambda samples: pipeline.align_or_transcribe_voice(Voice(samples), self.device, progress),
            progress,
        )


@dataclass(frozen=True)
class ReadCuesRequest:
    """Parse a subtitle or transcript file with libraries that Blender's Python lacks."""

    path: Path

    def execute_request(self, progress: Progress) -> tuple[Cue, ...]:
        """Return the cues of the file, or raise CospeechError if it is unreadable."""
        from ..core.text.files import read_subtitle_cues_from_file

        return read_subtitle_cues_from_file(self.path)


@dataclass(frozen=True)
class MissingDownloadsRequest:
    """Check which downloadable models the engine has locally."""

    downloads: tuple[DownloadableModel, ...]

    def execute_request(self, progress: Progress) -> tuple[DownloadableModel, ...]:
        """Return the missing models, without network access."""
        return tuple(download for download in self.downloads if not download.find_local_directory())


@dataclass(frozen=True)
class DownloadRequest:
    """The only request that uses the network. Send it only with the user's consent."""

    downloads: tuple[DownloadableModel, ...]

    def execute_request(self, progress: Progress) -> None:
        """Download the models that are not available locally."""
        for download in self.downloads:
            download.download_missing_model_files(progress)
