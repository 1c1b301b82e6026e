"""Reads sound strips, text strips and markers from the timeline, and adds new ones."""
