"""Check the library versions, the device and the model packs, and print a remedy for each problem."""

from argparse import ArgumentParser, Namespace

from ...core.models.registry import list_model_downloads
from ..options import add_download_argument

_REINSTALL_HINT = "Run `pip install -c constraints.txt .` in the clone; docs/install.md covers CUDA."


def add_arguments(parser: ArgumentParser) -> None:
    """Define the options of `cospeech doctor`."""
    add_download_argument(parser)


def run_command(arguments: Namespace) -> int:
    """Print the diagnostics of this interpreter. Returns 1 if a problem prevents generation."""
    from importlib.metadata import version

    from ...engine.diagnostics import DiagnosticResult, DiagnosticsRequest, check_optional_packages

    if arguments.download:
        for download in list_model_downloads():
            print(f"Fetching {download.name} ({download.size_mb} MB)", flush=True)
            download.download_missing_model_files()
    results = DiagnosticsRequest(_REINSTALL_HINT).execute_request()
    print(DiagnosticResult("cospeech", version("cospeech")), *results, *check_optional_packages(), sep="\n")
    return int(any(result.is_fatal for result in results))
