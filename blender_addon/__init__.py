"""The Blender add-on: reads the scene, sends requests to the engine, writes keys and draws the panels."""

import atexit
from importlib import import_module

# In registration order: parent panels precede their children, and the active task is cancelled before the engine stops.
# None of these modules imports numpy at load time, so enabling the add-on is fast.
_MODULE_NAMES = (
    "ui.preferences_panel",
    "engine.packs",
    "ui.property_callbacks",
    "operators.engine",
    "task_runner",
    "operators.generate",
    "operators.edit",
    "operators.direction",
    "operators.subtitles",
    "operators.export",
    "operators.mapping",
    "operators.face",
    "demo.operators",
    "overlay.editor",
    "ui.main_panel",
    "ui.subpanels",
    "ui.mapping_panel",
    "ui.face_panel",
)
_registered_module_names: list[str] = []


def register() -> None:
    """Register all properties, operators and panels. Modules that are already registered are skipped."""
    import bpy  # here, so that the package can be imported without Blender

    for name in _MODULE_NAMES[len(_registered_module_names) :]:
        import_module(f".{name}", __name__).register()
        _registered_module_names.append(name)
    if not bpy.app.binary_path:  # as a Python module, Blender does not unregister at exit, and then leaks or hangs
        atexit.register(unregister)


def unregister() -> None:
    """Unregister in reverse order, which also cancels running tasks and stops the engine."""
    atexit.unregister(unregister)
    while _registered_module_names:
        import_module(f".{_registered_module_names.pop()}", __name__).unregister()
