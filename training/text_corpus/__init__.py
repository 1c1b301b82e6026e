"""Labelled script lines, a lexicon that labels other text, and speech synthesis for the lines."""
