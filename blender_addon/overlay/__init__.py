"""The overlay that shows the words and the gestures of a character in the timeline and the dope sheet."""
