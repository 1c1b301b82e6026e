"""Draws the engine's set-up and maintenance controls, in the preferences and at the top of the Gestures tab."""

import bpy
from bpy.types import UILayout

from ...core.downloads import ALIGNER_MODEL
from ...core.errors import CospeechError
from ...core.models.registry import list_model_downloads
from .. import preferences
from ..engine import interpreter
from ..operators.engine import maintenance_state
from .widgets import draw_wrapped_paragraph


def draw_engine_install_controls(layout: UILayout) -> None:
    """Draw the progress of a maintenance task, or the set-up button and errors. Draws nothing for a ready engine."""
    if maintenance_state.task:
        step = maintenance_state.step
        draw_wrapped_paragraph(layout, step.stage)
        row = layout.row()
        row.progress(factor=step.progress_fraction, text=f"{step.progress_fraction:.0%}")
        row.operator("cospeech.cancel_set_up", text="", icon="X")
        return
    try:
        if not interpreter.find_external_python() and (state := interpreter.get_managed_engine_venv().state) != "ready":
            _draw_setup_button(layout.box(), interpreter.SETUP_BUTTON_LABELS[state])
    except CospeechError as error:
        draw_wrapped_paragraph(layout, str(error), "ERROR")
    if maintenance_state.error_message:
        draw_wrapped_paragraph(layout, maintenance_state.error_message, "ERROR")


def draw_engine_maintenance_controls(layout: UILayout) -> None:
    """Draw the set-up controls, the maintenance buttons and the results of the last check."""
    draw_engine_install_controls(layout)
    state = interpreter.get_managed_engine_venv().state
    if state == "ready":
        layout.label(text="The engine is ready", icon="CHECKMARK")
    row = layout.row()
    row.operator("cospeech.check_engine")
    download_mb = sum(download.size_mb for download in list_model_downloads())
    row.operator("cospeech.download_models", text=f"Download models ({download_mb} MB)")
    if state != "missing":
        row.operator("cospeech.set_up_engine", text="Repair").repair = True
        row.operator("cospeech.remove_engine")
    column = layout.column(align=True)
    for result in maintenance_state.diagnostic_results:
        icon = "ERROR" if result.is_fatal else "INFO" if result.remedy else "CHECKMARK"
        draw_wrapped_paragraph(
            column, f"{result.subject}: {result.state}" + (result.remedy and f". {result.remedy}"), icon
        )


def _draw_setup_button(layout: UILayout, label: str) -> None:
    source = interpreter.get_python_package_install_source()
    if source.wheels_directory:
        draw_wrapped_paragraph(layout, f"Installs from {source.wheels_directory}")
    else:
        download_gb = (source.download_mb + ALIGNER_MODEL.size_mb) / 1000
        disk_gb = (source.disk_mb + ALIGNER_MODEL.size_mb) / 1000
        draw_wrapped_paragraph(layout, f"Once: about {download_gb:.1f} GB to download, {disk_gb:.1f} GB on disk")
    row = layout.row()
    row.scale_y = 1.4
    row.enabled = bool(source.wheels_directory) or preferences.is_download_allowed()
    row.operator("cospeech.set_up_engine", text=label, icon="IMPORT")
    if not row.enabled:
        draw_wrapped_paragraph(layout, "This needs the network, and Blender is offline.", "INFO")
        assert bpy.context.preferences
        row = layout.row()
        row.use_property_split = False
        row.prop(bpy.context.preferences.system, "use_online_access")
