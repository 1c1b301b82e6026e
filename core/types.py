"""Type aliases shared by all layers. Importing this module does not import numpy."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array: TypeAlias = NDArray[Any]
else:
    Array = Any

Progress = Callable[[str, float], None]
"""Called between chunks with the stage name and its completed fraction. It may raise to cancel the work."""


def ignore_progress(stage: str, progress_fraction: float) -> None:
    """The default `Progress` callback, which reports nothing."""
