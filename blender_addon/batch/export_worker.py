"""The script of the export's second Blender process.

The arguments of `export_character_from_saved_blend` follow `--`.
"""

import os
import runpy
import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).parents[2] / "engine" / "launcher.py"))["import_root_package"]()
    module = import_module("cospeech.blender_addon.batch.export_process")
    os._exit(
        module.export_character_from_saved_blend(sys.argv[sys.argv.index("--") + 1 :])
    )  # bpy can hang at a normal exit
