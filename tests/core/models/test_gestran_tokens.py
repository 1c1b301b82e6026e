"""In the bundled GesTran, speech reaches the motion only through the language model and its sampled tokens."""

import pytest
from cospeech.benchmarks.quality.interventions import measure_intervention_effects_deg
from cospeech.core.downloads import LANGUAGE_MODEL
from cospeech.core.models.loading import load_model


@pytest.fixture(scope="module")
def effects_deg(line):
    if not LANGUAGE_MODEL.find_local_directory():
        pytest.skip("needs GesTran's language model")
    return measure_intervention_effects_deg(load_model("gestran", "cpu"), [line])


@pytest.mark.parametrize("intervention", ["tokens", "constant"])
def test_random_tokens_and_a_constant_language_model_change_the_arms_as_much_as_a_seed(effects_deg, intervention):
    assert effects_deg[intervention] >= effects_deg["seed"] > 10


def test_temperature_changes_the_arms(effects_deg):
    assert effects_deg["temperature"] >= 12
