"""List a model's styles. The first is the default."""

from argparse import ArgumentParser, Namespace

from ...core.models.pack import Pack
from ..options import add_model_argument


def add_arguments(parser: ArgumentParser) -> None:
    """Define the options of `cospeech styles`."""
    add_model_argument(parser)


def run_command(arguments: Namespace) -> None:
    """Print each style's name and description, without loading the model."""
    styles = Pack.load_model_pack_manifest(arguments.model).styles
    column_width = max(map(len, styles))
    for name, description in styles.items():
        print(f"{name:{column_width}}  {description}".rstrip())
