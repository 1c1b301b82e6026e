import subprocess
import sys

import pytest

PROBE_ERROR = "EGL Error (0x3009): EGL_BAD_MATCH: Arguments are inconsistent.\n"
OTHER_ERROR = "EGL Error (0x3001): EGL_NOT_INITIALIZED\n"


@pytest.mark.parametrize(
    ("last_statement", "expects_probe_error"), [("pass", False), ("raise SystemExit(1)", True), ("os._exit(1)", True)]
)
def test_probe_errors_are_hidden_only_on_success(last_statement, expects_probe_error):
    script = (
        "import os\n"
        "from cospeech.cli.native_output import hide_egl_errors_from_stderr\n"
        "with hide_egl_errors_from_stderr():\n"
        f"    os.write(2, {(PROBE_ERROR + OTHER_ERROR).encode()})\n"
        f"    {last_statement}\n"
    )
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60).stderr
    assert stderr == OTHER_ERROR + (PROBE_ERROR if expects_probe_error else "")
