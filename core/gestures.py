"""The semantic gestures, grouped in the five classes of SEEG's prompt gallery."""

GESTURE_CLASSES = {
    "listing": ("first", "second", "third", "contrast", "cycle"),
    "emphasis": ("big", "small", "everyone", "insist", "question"),
    "deictic": ("me", "you", "we", "here", "there", "past", "future"),
    "negative": ("no", "stop", "down", "shrug"),
    "positive": ("yes", "up", "offer", "greeting", "good"),
}
MEANINGS = tuple(meaning for meanings in GESTURE_CLASSES.values() for meaning in meanings)
CLASS_BY_MEANING = {meaning: class_name for class_name, meanings in GESTURE_CLASSES.items() for meaning in meanings}
TAGS = ("rest", *MEANINGS)
"""The gestures that an animator can request. Trained packs depend on these indices, so only append new tags."""
TARGETED_TAGS = ("point", "look")
"""Tags that name an object of the scene. `look` without one releases the gaze."""
HEAD_TAGS = ("look", "nod", "shake")
"""Tags that leave the arms to the model."""
AIMING_TAGS = ("point", *HEAD_TAGS)
"""Tags that `aiming` performs on a model's output. No pack has an embedding for them."""
