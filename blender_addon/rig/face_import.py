"""An extension of Blender's glTF importer that keeps the shape key names of a VRM 0 file."""

from typing import Any


class MorphTargetNameImporter:
    """The importer reads `targetNames` only from a mesh's extras, and VRM 0 stores them in its primitives' extras."""

    def gather_import_gltf_before_hook(self, gltf: Any) -> None:
        """Copy the names to each parsed mesh that has none. The importer defines this method's name."""
        for mesh in gltf.data.meshes or ():
            names = next(filter(None, (_get_morph_target_names(primitive) for primitive in mesh.primitives)), None)
            if names and not _get_morph_target_names(mesh) and isinstance(mesh.extras, dict | None):
                mesh.extras = {**(mesh.extras or {}), "targetNames": names}


def _get_morph_target_names(element: Any) -> Any:
    """glTF allows `extras` to have any JSON type."""
    return element.extras.get("targetNames") if isinstance(element.extras, dict) else None
