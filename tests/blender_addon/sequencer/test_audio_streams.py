import bpy
import numpy as np
import pytest
from cospeech.blender_addon import compat
from cospeech.blender_addon.sequencer import sound
from cospeech.core.speech import SAMPLE_RATE
from cospeech.engine.mixing import mix_audio_clips

av = pytest.importorskip("av")

FREQUENCIES_HZ = (300, 500, 700)


@pytest.fixture
def path(tmp_path):
    """A file with three streams that are silent for 2 s and then play a tone. The last has the default flag."""
    time_s = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
    with av.open(str(tmp_path / "movie.mp4"), "w") as file:
        streams = [file.add_stream("alac", SAMPLE_RATE, layout="mono") for _ in FREQUENCIES_HZ]
        for stream in streams:
            stream.disposition = av.stream.Disposition(int(stream is streams[-1]))
        for stream, frequency_hz in zip(streams, FREQUENCIES_HZ, strict=True):
            tone = 0.3 * np.sin(2 * np.pi * frequency_hz * time_s) * (time_s > 2)
            frame = av.AudioFrame.from_ndarray(tone[None].astype(np.float32), "flt", "mono")
            frame.sample_rate = SAMPLE_RATE
            file.mux([*stream.encode(frame), *stream.encode()])
    return tmp_path / "movie.mp4"


@pytest.mark.parametrize("is_packed", [False, True])
def test_each_strip_is_read_from_the_stream_that_it_plays(create_actor, path, is_packed):
    scene = bpy.context.scene
    editor_strips = compat.get_strips(scene.sequence_editor_create())
    for index in range(len(FREQUENCIES_HZ) if compat.SOUNDS_SELECT_STREAMS else 1):
        strip = editor_strips.new_sound("voice", str(path), index + 1, 0, **({"stream": index} if index else {}))
        if is_packed:
            strip.sound.pack()
    counts = len(bpy.data.scenes), len(bpy.data.sounds)
    clips = sound.convert_sound_strips_to_audio_clips(sound.find_sound_strips(scene, ""))
    assert (len(bpy.data.scenes), len(bpy.data.sounds)) == counts
    seconds = [mix_audio_clips([clip])[-SAMPLE_RATE:] for clip in clips]
    assert [np.abs(np.fft.rfft(second)).argmax() for second in seconds] == list(FREQUENCIES_HZ[: len(editor_strips)])
