"""Corpus construction, training and evaluation: everything that turns recordings or clips into model packs."""
