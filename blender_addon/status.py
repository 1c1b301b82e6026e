"""The messages that the panel shows about the last operation. They are not saved in the .blend."""

from collections.abc import Iterator

import bpy
from bpy.types import Area, Operator

from .compat import OperatorResult

notes: list[str] = []
errors: list[str] = []


def set_status_notes(*messages: str) -> None:
    """Replace all messages with these notes, without duplicates. No arguments clears the status."""
    notes[:], errors[:] = dict.fromkeys(messages), ()
    redraw_sidebars()


def set_status_error(message: str) -> None:
    """Replace all messages with one error."""
    notes[:], errors[:] = (), (message,)
    redraw_sidebars()


def report_operator_error(operator: Operator, message: str) -> OperatorResult:
    """Show `message` in the panel, report it, and return the operator's result.

    A script gets an ERROR report, which raises. A window gets a WARNING, since an error's pop-up would cover the panel.
    """
    set_status_error(message)
    is_interactive = operator.options.is_invoke and not bpy.app.background
    operator.report({"WARNING" if is_interactive else "ERROR"}, message)
    return {"CANCELLED"}


def redraw_sidebars() -> None:
    """Redraw the 3D views' sidebars now and again shortly after: sub-panels are repositioned on the second draw."""
    _tag_sidebars_for_redraw()
    if not (bpy.app.background or bpy.app.timers.is_registered(_tag_sidebars_for_redraw)):
        bpy.app.timers.register(_tag_sidebars_for_redraw, first_interval=0.1)


def redraw_preferences() -> None:
    """Redraw every open preferences editor."""
    for area in _iterate_areas("PREFERENCES"):
        area.tag_redraw()


def _tag_sidebars_for_redraw() -> None:
    for area in _iterate_areas("VIEW_3D"):
        for region in area.regions:
            if region.type == "UI":
                region.tag_redraw()


def _iterate_areas(area_type: str) -> Iterator[Area]:
    for window_manager in bpy.data.window_managers:
        for window in window_manager.windows:
            yield from (area for area in window.screen.areas if area.type == area_type)
