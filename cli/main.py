"""The entry points of both command lines, and the conversion of errors to exit codes."""

import argparse
import gc
import io
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from types import ModuleType

from ..core.errors import CospeechError
from ..core.files import translate_disk_full_error
from . import blender_commands, commands

_DESCRIPTION = "Speech-driven gestures for any humanoid rig in Blender."


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `cospeech` command, which has one subcommand per module of `commands`, and return its exit code."""
    # With the default threshold, garbage collection takes a sixth of the time of importing torch and transformers.
    gc.set_threshold(200_000)
    argv = sys.argv[1:] if argv is None else argv
    return dispatch_cli_subcommand("cospeech", _import_command_modules(commands, argv), argv)


def run_blender_command(argv: Sequence[str]) -> int:
    """Run `blender --command cospeech` on the open file, and return its exit code."""
    modules = _import_command_modules(blender_commands, argv)
    try:
        return dispatch_cli_subcommand("blender -b FILE --command cospeech", modules, argv)
    finally:
        sys.stdout.flush()


def _import_command_modules(package: ModuleType, argv: Sequence[str]) -> dict[str, ModuleType]:
    """Import only the subcommand that `argv` names, or all of them for the help text."""
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    selected_names = [argv[0]] if argv and argv[0] in names else names
    return {name: import_module(f".{name}", package.__name__) for name in selected_names}


def dispatch_cli_subcommand(program: str, modules: Mapping[str, ModuleType], argv: Sequence[str]) -> int:
    """Run the module that `argv` names. Returns 0, or 1 for a failure, 2 for a usage error and 130 for Ctrl+C."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A character that the log's encoding lacks must not abort the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(program, description=_DESCRIPTION)
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in modules.items():
        description = module.__doc__ or ""
        summary = description.partition("\n")[0].replace("%", "%%")
        subparser = subparsers.add_parser(name, help=summary, description=description)
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run_command)
    try:
        arguments = parser.parse_args(argv)
        run_command: Callable[[argparse.Namespace], int | None] = vars(arguments).pop("run_command")
        with translate_disk_full_error():
            return run_command(arguments) or 0
    except SystemExit as error:
        return (
            error.code
            if isinstance(error.code, int)
            else _print_failure_and_get_exit_code(error.code)
            if error.code
            else 0
        )
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130
    except CospeechError as error:
        return _print_failure_and_get_exit_code(error)
    except OSError as error:
        return _print_failure_and_get_exit_code(
            f"{error.strerror}: {error.filename2 or error.filename}" if error.filename else error
        )
    except ModuleNotFoundError as error:
        return _print_failure_and_get_exit_code(
            f"This needs the Python package '{error.name}'. `cospeech doctor` says how to install it."
        )


def _print_failure_and_get_exit_code(reason: object) -> int:
    """Print `reason` to stderr on one line, and return the exit code of a failure."""
    print("cospeech:", *str(reason).splitlines(), file=sys.stderr)
    return 1
