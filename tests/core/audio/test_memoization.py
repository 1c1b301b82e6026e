import numpy as np
from cospeech.core.audio.memoization import memoize_audio_analysis


def test_analysis_is_reused_only_for_the_same_name_and_content():
    samples, calls = np.arange(4, dtype=np.float32), []

    def analyze_samples(name):
        return memoize_audio_analysis(name, samples, lambda: calls.append(name) or 2 * samples)

    analyze_samples("first")[:] = -1
    assert (analyze_samples("first").tolist(), calls) == ([0, 2, 4, 6], ["first"])
    analyze_samples("second")
    samples[0] = 5
    assert (analyze_samples("first")[0], calls) == (10, ["first", "second", "first"])
