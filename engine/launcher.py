"""`python -P launcher.py IPC_DIRECTORY` starts the engine from this copy of the package, under any directory name."""

import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path


def import_root_package() -> None:
    """Import this copy of the package as `cospeech`."""
    root = Path(__file__).parent.parent
    spec = spec_from_file_location("cospeech", root / "__init__.py", submodule_search_locations=[str(root)])
    assert spec and spec.loader
    sys.modules["cospeech"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["cospeech"])


if __name__ == "__main__":
    import_root_package()
    import_module("cospeech.engine.server").serve_engine_requests_from_stdin(Path(sys.argv[1]))
