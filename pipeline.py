"""The public entry point for running several jobs at once. The implementation is `engine.pipeline`."""

from .engine.pipeline import run

__all__ = ["run"]
