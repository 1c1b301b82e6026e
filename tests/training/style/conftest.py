"""The base model of the style tests: the tiny GesTran pack of the GesTran tests."""

import pytest
from cospeech.tests.training.gestran.conftest import tiny_settings, trained

__all__ = ["tiny_settings", "trained"]


@pytest.fixture
def base_pack(trained):
    """Return the pack's directory."""
    return trained[0]
