"""One module per subcommand of `cospeech`, each with `add_arguments(parser)` and `run_command(arguments)`."""
