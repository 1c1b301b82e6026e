from cospeech.core.gestures import GESTURE_CLASSES, TAGS

# Trained packs index their embeddings and output layers in these orders.
RELEASED_CLASSES = ("listing", "emphasis", "deictic", "negative", "positive")
RELEASED_TAGS = (
    "rest",
    *("first", "second", "third", "contrast", "cycle"),
    *("big", "small", "everyone", "insist", "question"),
    *("me", "you", "we", "here", "there", "past", "future"),
    *("no", "stop", "down", "shrug"),
    *("yes", "up", "offer", "greeting", "good"),
)


def test_released_tags_keep_their_indices():
    assert TAGS[: len(RELEASED_TAGS)] == RELEASED_TAGS


def test_released_gesture_classes_keep_their_indices():
    assert tuple(GESTURE_CLASSES)[: len(RELEASED_CLASSES)] == RELEASED_CLASSES
