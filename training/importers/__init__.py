"""Importers that convert recorded speech and motion to a corpus.

The entry point is `prepare.import_recordings_into_corpus`.
"""
