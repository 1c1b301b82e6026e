"""The subcommands of `blender --command cospeech`, with the same interface as those in `cli.commands`."""
