"""Reads an armature object as plain data: bones, skin, bone mapping and the behaviour of its controls."""
