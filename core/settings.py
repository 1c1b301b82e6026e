"""The settings of a take.

The panel, the operator properties, the command-line options and the settings stored with a take all derive from
`Settings`. Its field names are stored in .blend files, so renaming a field requires a migration.
"""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .direction import Direction

ANIMATABLE_SETTINGS = ("energy", "width", "handedness")
"""The settings that can be keyed."""
MAX_SEED = 2**31 - 1


def _define_settings_dataclass_field(default: Any, name: str, description: str, **limits: Any) -> Any:
    return field(default=default, metadata={"name": name, "description": description, **limits})


@dataclass(frozen=True)
class Settings:
    """Each field's metadata has its UI `name`, its `description`, and `min` and `max` or `choices` where they apply."""

    model: str = _define_settings_dataclass_field(
        "seeg", "Model", "seeg, gestran, the name of a pack that you added, or a pack's folder"
    )
    style: str = _define_settings_dataclass_field("", "Style", "The gesture style. Empty is the model's first style")
    seed: int = _define_settings_dataclass_field(
        0, "Seed", "Each number gives another take of the same line", min=0, max=MAX_SEED
    )
    sound: str = _define_settings_dataclass_field(
        "", "Speech", "The character's sound strip or channel. Empty takes all speech and no music"
    )
    text: str = _define_settings_dataclass_field(
        "", "Text", "The words: a channel of text strips, a text block, a file or None. Empty takes the text strips"
    )
    speaker: str = _define_settings_dataclass_field(
        "", "Speaker", "The character's name in the subtitles. It listens during the other lines"
    )
    addressee: str = _define_settings_dataclass_field(
        "", "Talks To", "The object that head and chest turn to, and that 'you' points at"
    )
    blend_style: str = _define_settings_dataclass_field("", "Blend With", "A second style to mix in")
    blend: float = _define_settings_dataclass_field(0.5, "Blend", "The weight of the second style", min=0.0, max=1.0)
    energy: float = _define_settings_dataclass_field(
        0.0, "Energy", "From subdued (-1) to lively (1)", min=-1.0, max=1.0
    )
    width: float = _define_settings_dataclass_field(
        0.0, "Width", "From close to the body (-1) to wide (1)", min=-1.0, max=1.0
    )
    handedness: float = _define_settings_dataclass_field(
        0.0, "Handedness", "From left hand only (-1) to right only (1)", min=-1.0, max=1.0
    )
    temperature: float = _define_settings_dataclass_field(
        0.0, "Temperature", "How random GesTran's sampling is. 0 uses the model's default", min=0.0, max=2.0
    )
    tolerance: float = _define_settings_dataclass_field(
        0.02,
        "Key Tolerance",
        "How far the wrists may deviate from the generated motion, in arm lengths. 0 keys every frame, 0.1 key poses",
        min=0.0,
        max=0.2,
    )
    influence: float = _define_settings_dataclass_field(
        1.0, "Influence", "The weight of the take over the animation below it", min=0.0, max=1.0
    )
    ease_s: float = _define_settings_dataclass_field(
        0.5, "Ease", "Seconds before and after the take in which it blends with other animation", min=0.0, max=10.0
    )
    left_arm: bool = _define_settings_dataclass_field(
        True, "Left Arm", "Key the left arm and hand. Turn off for a hand that holds a prop"
    )
    right_arm: bool = _define_settings_dataclass_field(
        True, "Right Arm", "Key the right arm and hand. Turn off for a hand that holds a prop"
    )
    fingers: bool = _define_settings_dataclass_field(True, "Fingers", "Key the fingers")
    torso: bool = _define_settings_dataclass_field(
        True, "Torso", "Key the spine, on top of the character's own pose and animation"
    )
    head: bool = _define_settings_dataclass_field(
        True, "Head", "Key the neck and the head, on top of the character's own pose and animation"
    )
    lower_body: bool = _define_settings_dataclass_field(
        True, "Lower Body", "Key the hips and legs, unless you have posed or animated them yourself"
    )
    face: bool = _define_settings_dataclass_field(
        True, "Face", "Key the mouth, eyes and brows, except for what you have posed or animated yourself"
    )
    ik: bool = _define_settings_dataclass_field(
        False, "Key IK Controls", "On a control rig, key the IK hands and poles and not the FK arms"
    )
    collisions: bool = _define_settings_dataclass_field(
        True, "Avoid Body", "Keep the hands and arms out of the character's body"
    )
    markers: bool = _define_settings_dataclass_field(
        False, "Gesture Markers", "Mark the word of each meaningful gesture on the timeline"
    )
    device: str = _define_settings_dataclass_field(
        "auto", "Device", "Where the models run", choices=("auto", "cpu", "cuda")
    )

    def to_json(self) -> str:
        """Serialize all fields as a JSON object."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        """Parse a JSON object. Unknown keys are ignored, and missing keys get their defaults."""
        return cls(**{name: value for name, value in json.loads(text).items() if name in SETTING_NAMES})


SETTING_NAMES = tuple(setting.name for setting in fields(Settings))


def build_gesture_controls_from_settings(settings: Settings) -> "Direction":
    """Return the part of a `Direction` that does not depend on a scene."""
    from .direction import Direction  # Imports numpy, which enabling the add-on must not load.

    free_hand = settings.right_arm - settings.left_arm  # If only one arm is keyed, it makes all gestures.
    return Direction(
        style=settings.style or None,
        blend_style=settings.blend_style or None,
        blend=settings.blend,
        seed=settings.seed,
        temperature=settings.temperature or None,
        energy=settings.energy,
        width=settings.width,
        handedness=free_hand or settings.handedness,
        lower_body=settings.lower_body,
    )
