"""Measure a model's gestures on held-out voices and sentences, and print the results as Markdown.

    python benchmarks/quality --model seeg [--only range synchrony ...]

The first run aligns the recordings and caches them in one file. Later runs need neither PyAV nor the aligner.
"""

import argparse
from pathlib import Path

from cospeech.benchmarks.quality import directing, interventions, kinematics, semantics
from cospeech.benchmarks.quality.harness import QualityBenchmark
from cospeech.benchmarks.quality.inputs import load_speech_cache, write_aligned_speech_cache
from cospeech.core.models.loading import load_model

_REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
_CHECKS = {
    "range": kinematics.check_wrist_motion_in_human_range,
    "body": kinematics.check_body_motion_in_human_range,
    "synchrony": kinematics.check_wrist_speed_follows_loudness,
    "short": kinematics.check_short_speech_gets_gesture,
    "pause": kinematics.check_hands_settle_during_pauses,
    "long": kinematics.check_long_motion_for_artifacts,
    "seeds": kinematics.check_seeds_give_distinct_motion,
    "pairs": semantics.check_word_swap_changes_gesture,
    "meanings": semantics.check_gestures_are_classifiable,
    "final": semantics.check_gestures_on_final_splits,
    "negation": semantics.check_negated_word_loses_gesture,
    "sliders": directing.check_sliders_change_motion_metrics,
    "stillness": directing.check_hands_stop_at_rest_or_listening,
    "poses": directing.check_pinned_and_rest_poses_reached,
    "tokens": interventions.check_motion_depends_on_sampled_tokens,
}


def main() -> None:
    """Run the selected checks, and print each row as soon as it is measured."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--model", default="seeg", help="seeg, gestran or a pack's directory")
    add("--only", nargs="+", choices=_CHECKS, default=list(_CHECKS))
    add("--seeds", type=int, default=2, help="takes of each recording")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add("--material", type=Path, default=_REPOSITORY_ROOT.parent / "shared", help="holds cases/ and paired/")
    add("--speech", type=Path, default=_REPOSITORY_ROOT / "build/quality.npz", help="the cache; written if missing")
    arguments = parser.parse_args()
    if not arguments.speech.exists():
        write_aligned_speech_cache(arguments.material, arguments.speech)
    model = load_model(arguments.model, arguments.device)
    benchmark = QualityBenchmark(model, load_speech_cache(arguments.speech), range(arguments.seeds))
    print("| Check | Measured | Target | Met |\n|---|---|---|---|")
    for name in arguments.only:
        for result in _CHECKS[name](benchmark):
            verdict = "" if result.is_met is None else "yes" if result.is_met else "**no**"
            print(f"| {result.label} | {result.measured} | {result.target} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
