from pathlib import Path

import cospeech
from cospeech.core.audio.decoding import read_audio
from cospeech.core.speech import SAMPLE_RATE, Cue, Word
from cospeech.engine import pipeline
from cospeech.engine.jobs import Job, RigTarget, Voice
from cospeech.retarget.curves import KeyingOptions
from cospeech.retarget.reference_rig import build_reference_rig


def test_motion_has_a_face_unless_the_target_omits_it():
    samples = read_audio(Path(cospeech.__file__).parent / "blender_addon" / "demo" / "demo_line.ogg")
    voice = Voice(samples[: 3 * SAMPLE_RATE], (Cue("Hello", 0.5, 1, words=(Word("Hello", 0.5, 1),)),), language="en")
    target = RigTarget(*build_reference_rig(), KeyingOptions(parts=("head",)))
    padded, faceless = (
        job.checked_motion() for job in pipeline.run([Job(voice, lead_in_s=1), Job(voice, target=target)])
    )
    assert faceless.face is None
    jaw, fps = padded.face.get_face_channel_weights("jawOpen"), padded.face.fps
    assert len(jaw) == round(padded.duration_s * fps)
    assert jaw[: round(0.9 * fps)].max() == 0
    assert jaw.max() > 0.2
