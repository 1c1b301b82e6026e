import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from cospeech.core.motion import Motion

pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")


@pytest.fixture
def cluster():
    """Start a head node with two workers that binds only to the loopback address and makes no external requests."""
    with tempfile.TemporaryDirectory(prefix="ray") as home, socket.socket() as port_probe:
        port_probe.bind(("127.0.0.1", 0))
        port = port_probe.getsockname()[1]
        port_probe.close()
        # Without this file a head node queries cloud metadata endpoints, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "none",  # Otherwise the head node reports that statistics are disabled.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps Ray on the loopback address on any system.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "HOME": home,
            "USERPROFILE": home,
        }
        options = f"--head --block --port {port} --num-cpus 2 --num-gpus 0 --object-store-memory 100000000"
        isolation_options = "--node-ip-address 127.0.0.1 --include-dashboard false --disable-usage-stats"
        command = [Path(sys.executable).with_name("ray"), "start", *options.split(), *isolation_options.split()]
        head = psutil.Popen([*command, "--temp-dir", home], env=environment, stdout=subprocess.DEVNULL)
        try:
            wait_until(Path(home, "ray_current_cluster").exists, head)
            yield head, f"127.0.0.1:{port}", environment
        finally:
            processes = [*head.children(recursive=True), head] if head.poll() is None else []
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(processes, timeout=5)


def wait_until(condition, process):
    deadline = time.monotonic() + 240
    while not (result := condition()):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def find_busy_workers(head):
    with suppress(psutil.Error):
        return [
            child
            for child in head.children(recursive=True)
            if "ray::_run_batch_task_on_ray_worker" in " ".join(child.cmdline())
        ]
    return []


def test_cluster_output_matches_a_local_run_although_a_worker_is_killed(
    cluster, create_voice_lines, run_batch, read_report, tmp_path
):
    head, address, environment = cluster
    directory = create_voice_lines(40)
    command = [sys.executable, "-m", "cospeech", "batch", directory, "-o", tmp_path / "ray", "--ray", address]
    driver = subprocess.Popen(command, env=environment)
    try:
        wait_until(lambda: len(workers := find_busy_workers(head)) == 2 and workers, driver)[0].kill()
        assert driver.wait(300) == 0
    finally:
        driver.kill()
    assert run_batch(directory, "-o", tmp_path / "one") == 0
    rows = read_report(tmp_path / "ray/report.csv")
    assert len(rows) == 40
    for name in rows:
        local_vectors, cluster_vectors = (
            Motion.load(tmp_path / run_name / f"{name}.npz").vectors for run_name in ("one", "ray")
        )
        np.testing.assert_allclose(cluster_vectors, local_vectors, atol=1e-4)
