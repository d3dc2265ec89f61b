import os
import runpy
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import dask.config
import kubernetes_validate
import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from distributed import Client, LocalCluster, Security
from dockerfile_parse import DockerfileParser

import distkern as dk

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "cluster"
MANIFESTS = [part for path in sorted(FOLDER.glob("kubernetes/*")) for part in yaml.safe_load_all(path.read_text())]


def invoke(script, *arguments):
    return CliRunner().invoke(runpy.run_path(FOLDER / script)["main"], list(map(str, arguments)))


@contextmanager
def started(script, *arguments, **environment):
    command = [sys.executable, FOLDER / script, *arguments]
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


def cards(client):
    return sorted(client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"]).values())


def test_the_local_launcher_gives_cpu_and_gpu_workers_one_job():
    options = ["--workers", "1", "--port", "0", "--dashboard-port", "0"]
    with started("local.py", *options, CUDA_VISIBLE_DEVICES="7") as launcher:
        address = launcher.stdout.readline().split()[0]
        assert address.startswith("tcp://127.0.0.1:")
        with Client(address, set_as_default=False) as client, dask.config.set(scheduler=client):
            assert cards(client) == ["", "7"]
            assert (dk.kernel_sum(np.zeros(30_000), kernel=dk.Gaussian(1)).values == 30_000).all()


def test_each_gpu_gets_a_worker_over_tls(tmp_path):
    keys = tmp_path / "keys"
    assert invoke("certificates.py", keys).exit_code == 0
    assert (keys / "tls.key").stat().st_mode & 0o777 == 0o600
    with dask.config.set(dask.config.merge(dask.config.config, yaml.safe_load((keys / "dask.yaml").read_text()))):
        security = Security()
    environment = {"DASK_CONFIG": str(keys / "dask.yaml"), "CUDA_VISIBLE_DEVICES": "3,5"}
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", security=security) as cluster,
        Client(cluster, set_as_default=False) as client,
        started("gpu_workers.py", cluster.scheduler_address, **environment),
    ):
        client.wait_for_workers(2, timeout=120)
        assert cards(client) == ["3", "5"]
        assert all(address.startswith("tls://127.0.0.1:") for address in client.nthreads())


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda part: f"{part['kind']} {part['metadata']['name']}")
def test_a_manifest_fits_its_schema_and_requires_tls(manifest):
    kubernetes_validate.validate(manifest, "1.33", strict=True)
    assert "tcp://" not in str(manifest)
    if "template" in manifest.get("spec", {}):
        (container,) = manifest["spec"]["template"]["spec"]["containers"]
        assert container["envFrom"] == [{"configMapRef": {"name": "distkern"}}]
        assert container["command"][0] != "dask" or "--dashboard-address=127.0.0.1:" in " ".join(container["command"])
    if manifest["kind"] == "ConfigMap":
        with dask.config.set(dask.config.merge(dask.config.config, dask.config.collect_env(manifest["data"]))):
            security = Security()
        assert (security.require_encryption, security.tls_worker_key) == (True, "/tls/tls.key")


def test_the_dockerfile_parses_and_copies_what_exists():
    with (FOLDER / "Dockerfile").open("rb") as file:
        parsed = DockerfileParser(fileobj=file)
        steps = [(step["instruction"], step["value"]) for step in parsed.structure]
        assert parsed.baseimage.startswith("python:")
    assert ("USER", "1000") in steps
    assert all((ROOT / name).exists() for kind, value in steps if kind == "COPY" for name in value.split()[:-1])
