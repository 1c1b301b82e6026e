"""The Export operator."""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from pathlib import Path
from typing import TYPE_CHECKING

import bpy
from bpy import props
from bpy.types import Context, Event

from ...core.errors import CospeechError
from .. import compat, properties, status
from ..compat import OperatorResult
from ..task_runner import SteppedTask, TaskOperator
from .base import HIDDEN_OPTIONS, NO_CHARACTER_MESSAGE, SKIP_SAVE_OPTIONS, PollMessageMixin, require_active_armature

_FORMAT_ITEMS = (
    (".glb", "glTF Binary (.glb)", "Skeleton, meshes and shape keys"),
    (".fbx", "FBX (.fbx)", "Skeleton, meshes and shape keys"),
    (".bvh", "BVH (.bvh)", "The skeleton only"),
)


def _update_export_filename_suffix(operator: bpy.types.OperatorProperties, context: Context) -> None:
    """Change the suffix of the name in the file browser."""
    space = context.space_data
    if isinstance(space, bpy.types.SpaceFileBrowser) and space.params and space.params.filename:
        space.params.filename = Path(space.params.filename).stem + str(operator.path_resolve("file_format"))


class COSPEECH_OT_export(PollMessageMixin, TaskOperator):
    """Write the character and its animation in the scene's frame range as one baked clip. The scene is not changed"""

    bl_idname = "cospeech.export"
    bl_label = "Export"
    bl_options = set()  # noqa: RUF012
    __annotations__ = {
        "filepath": props.StringProperty(subtype="FILE_PATH", options=SKIP_SAVE_OPTIONS),
        "filter_glob": props.StringProperty(default="*.glb;*.gltf;*.fbx;*.bvh", options=HIDDEN_OPTIONS),
        "file_format": props.EnumProperty(
            name="Format",
            description="The format of a file name without a suffix",
            items=_FORMAT_ITEMS,
            update=_update_export_filename_suffix,
        ),
        "overwrite": props.BoolProperty(
            name="Overwrite",
            description="Replace a file that cospeech did not write, or that was changed since",
            options=SKIP_SAVE_OPTIONS,
        ),
    }
    if TYPE_CHECKING:
        filepath: str
        file_format: str
        overwrite: bool

    @classmethod
    def get_operator_disabled_reason(cls, context: Context) -> str:
        return "" if properties.get_active_armature(context) else NO_CHARACTER_MESSAGE

    def invoke(self, context: Context, event: Event) -> OperatorResult:
        if self.filepath:
            return self.execute(context)
        self.filepath = bpy.path.clean_name(require_active_armature(context).name) + self.file_format
        compat.get_context_window_manager(context).fileselect_add(self)
        return {"RUNNING_MODAL"}

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        from ..batch.export_process import export_character_in_steps

        armature, scene = require_active_armature(context), compat.get_context_scene(context)
        path = Path(bpy.path.abspath(self.filepath)).expanduser().absolute()
        if not self.filepath or path.is_dir():
            raise CospeechError(f"filepath must name a file to write, got '{self.filepath}'.")
        path = path if path.suffix else path.with_suffix(self.file_format)
        note = f"Exported frames {scene.frame_start} to {scene.frame_end} of '{armature.name}' to {path}"
        yield from export_character_in_steps(armature, path, self.overwrite)
        status.set_status_notes(note)


register, unregister = compat.create_registration_functions((COSPEECH_OT_export,))
