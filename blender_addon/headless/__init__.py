"""The Blender side of `blender --command cospeech`. Its arguments are parsed in `cli.blender_commands`."""
