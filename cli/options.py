"""Command-line options derived from `Settings`, and options that several commands have. Needs neither bpy nor numpy."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Protocol, TypeVar

from ..core.models.registry import MODELS
from ..core.setting_parser import SETTING_ALIASES, SETTING_FIELDS, parse_number_in_range, parse_setting_value_from_text
from ..core.settings import SETTING_NAMES, Settings

ValueT = TypeVar("ValueT")

_METAVARS: dict[object, str] = {int: "N", float: "X"}


class ArgumentContainer(Protocol):
    """An `ArgumentParser` or one of its argument groups."""

    def add_argument(self, *flags: str, **keywords: Any) -> object:
        """See `ArgumentParser.add_argument`."""


def add_cli_option_for_setting(parser: ArgumentContainer, name: str, flag_name: str = "", **overrides: Any) -> None:
    """Add the option for the `Settings` field `name`, with its type, range and description. It defaults to None.

    The flag is `flag_name`, or else `name`, with hyphens. `overrides` are keywords for `add_argument`.
    """
    field = SETTING_FIELDS[name]
    keywords: dict[str, Any] = {"dest": name, "help": field.metadata["description"].replace("%", "%%")}
    if field.type is bool:
        keywords["action"] = BooleanOptionalAction
    else:
        keywords["type"] = make_argparse_type_from_parser(partial(parse_setting_value_from_text, name))
        keywords["metavar"] = "|".join(field.metadata.get("choices", ())) or _METAVARS.get(field.type)
    parser.add_argument("--" + (flag_name or name).replace("_", "-"), **keywords | overrides)


def add_cli_options_for_all_settings(parser: ArgumentParser, exclude: Collection[str] = ()) -> None:
    """Add an option for every setting not in `exclude`, for commands that override an armature's settings."""
    group = parser.add_argument_group("settings", "An omitted setting keeps the value in the armature's panel.")
    for name in SETTING_NAMES:
        if name not in exclude:
            add_cli_option_for_setting(group, name, SETTING_ALIASES.get(name, name))


def get_command_line_setting_overrides(arguments: Namespace) -> dict[str, Any]:
    """Return the settings that are on the command line, by field name."""
    return {name: value for name, value in vars(arguments).items() if name in SETTING_NAMES and value is not None}


def add_model_argument(parser: ArgumentParser) -> None:
    """Add `--model` for commands that cannot see the packs added in Blender's preferences."""
    description = f"{', '.join(MODELS)} or a pack directory (default: %(default)s)"
    add_cli_option_for_setting(parser, "model", default=Settings.model, help=description)


def add_device_argument(parser: ArgumentParser) -> None:
    """Add `--device`, with the default of `Settings`."""
    add_cli_option_for_setting(parser, "device", default=Settings.device)


def add_download_argument(parser: ArgumentParser) -> None:
    """Add `--download`, the user's consent to network access."""
    parser.add_argument("--download", action="store_true", help="first download the speech models that are missing")


def add_overwrite_argument(parser: ArgumentParser) -> None:
    """Add `--overwrite`, which disables the check of `core.outputs`."""
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files that cospeech did not write, or that were changed since"
    )


def make_argparse_type_from_parser(parse_value: Callable[[str], ValueT]) -> Callable[[str], ValueT]:
    """Wrap `parse_value` so that argparse shows the message of its ValueError."""

    def parse_argument(text: str) -> ValueT:
        try:
            return parse_value(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from error

    return parse_argument


def make_bounded_number_argparse_type(minimum: float, maximum: float) -> Callable[[str], float]:
    """Return an argparse `type` for numbers in the closed range."""
    return make_argparse_type_from_parser(partial(parse_number_in_range, minimum=minimum, maximum=maximum))
