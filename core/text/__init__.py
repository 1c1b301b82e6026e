"""Parsers for subtitles, transcripts and scripts, and the tokenization of their text into words and tags."""
