"""Recordings with legs are made with the posture model."""

from cospeech.tests.core.models.posture.conftest import generate_take

__all__ = ["generate_take"]
