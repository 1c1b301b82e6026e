"""The add-on's section of Blender's preferences window."""

import os

import bpy

from .. import compat, preferences
from .engine_panel import draw_engine_maintenance_controls


class CospeechPreferences(preferences.PreferencePropertiesMixin, bpy.types.AddonPreferences):
    """Draws the engine's controls and the preferences. A preference that a variable overrides is read-only."""

    bl_idname = preferences.ADDON_ID

    def draw(self, context: bpy.types.Context) -> None:
        draw_engine_maintenance_controls(self.layout)
        box = self.layout.box()
        box.label(text="For studios")
        for name, variable in preferences.ENVIRONMENT_VARIABLES.items():
            if value := os.environ.get(variable):
                box.label(text=f"{variable} = {value}", icon="LOCKED")
            else:
                box.prop(self, name)


register, unregister = compat.create_registration_functions((CospeechPreferences,))
