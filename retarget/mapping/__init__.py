"""Assigns humanoid roles to the bones of an armature. The entry point is `automatic.map_bones_to_humanoid_roles`."""
