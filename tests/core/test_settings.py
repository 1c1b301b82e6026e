import json

from cospeech.core.settings import SETTING_NAMES, Settings

# Released .blend files store these keys. `Settings.from_json` ignores unknown keys, so renaming a field without a
# migration would silently reset it. No value here is a default.
RELEASED_SETTINGS = {
    "model": "gestran",
    "style": "Calm",
    "seed": 7,
    "sound": "Voice",
    "text": "Script",
    "speaker": "Ann",
    "addressee": "Camera",
    "blend_style": "Lively",
    "blend": 0.25,
    "energy": 0.5,
    "width": -0.5,
    "handedness": 0.75,
    "temperature": 1.25,
    "tolerance": 0.1,
    "influence": 0.8,
    "ease_s": 2.0,
    "left_arm": False,
    "right_arm": False,
    "fingers": False,
    "torso": False,
    "head": False,
    "ik": True,
    "collisions": False,
    "markers": True,
    "device": "cpu",
}


def test_every_released_setting_is_loaded():
    settings = Settings.from_json(json.dumps(RELEASED_SETTINGS))
    assert {name: getattr(settings, name, None) for name in RELEASED_SETTINGS} == RELEASED_SETTINGS


def test_json_has_every_field_and_round_trips():
    settings = Settings(**RELEASED_SETTINGS)
    assert tuple(json.loads(settings.to_json())) == SETTING_NAMES
    assert Settings.from_json(settings.to_json()) == settings


def test_unknown_keys_are_ignored_and_missing_keys_get_defaults():
    assert Settings.from_json('{"seed": 3, "unknown": 1}') == Settings(seed=3)
