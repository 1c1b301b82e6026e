"""The command lines: `cospeech COMMAND` and `blender --command cospeech COMMAND`."""
