"""Against moto's S3 server on loopback, behind a switch that makes it fail."""

import json
import logging
import threading
import traceback
import uuid

import dask.config
import numpy as np
import pytest
import s3fs
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import distkern as dk
from distkern.data import as_points, write_table
from distkern.data.claims import lease_for
from distkern.data.inspecting import inspect
from distkern.data.remote import StoreError, redacted

KEY, SECRET = "dummy-key-id", "dummy-secret-value"
KERNEL = dk.Gaussian(1)


class Server:
    def __init__(self):
        self.app, self.closing = DomainDispatcherApplication(create_backend_app), threading.Event()
        self.faults, self.method = [], "GET"

    def __call__(self, environ, start_response):
        if not (self.faults and environ["REQUEST_METHOD"] == self.method and "/c/" in environ["PATH_INFO"]):
            return self.app(environ, start_response)
        fault = self.faults.pop()
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        if fault == "stall":
            self.closing.wait(30)
        start_response("500 Internal Server Error", [("Content-Type", "text/xml")])
        return [b"<Error><Code>InternalError</Code><Message>Out of order</Message></Error>"]


@pytest.fixture(scope="module")
def _server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    listener = make_server("127.0.0.1", 0, server, threaded=True)
    threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True).start()
    # The client's own retries are off, so that distkern's are what is tested.
    patience = {"read_timeout": 60, "retries": {"total_max_attempts": 1}}
    server.options = {"key": KEY, "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{listener.port}"}
    server.options |= {"client_kwargs": {"region_name": "us-east-1"}, "config_kwargs": patience}
    server.files = s3fs.S3FileSystem(**server.options)
    yield server
    server.closing.set()
    listener.shutdown()


@pytest.fixture
def s3(_server, tmp_path, rng, monkeypatch):
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    monkeypatch.setattr("distkern.data.remote._FIRST_PAUSE_SECONDS", 0.01)
    _server.faults, _server.method, _server.bucket = [], "GET", f"s3://{uuid.uuid4().hex}"
    _server.files.call_s3("create_bucket", Bucket=_server.bucket[5:])
    _server.values, _server.points = rng.normal(size=(9000, 2)), f"{_server.bucket}/points.zarr"
    np.save(tmp_path / "a.npy", _server.values)
    with dask.config.set({"distkern.memory": "1MB"}):
        dk.ingest(tmp_path / "a.npy", _server.points, storage_options=_server.options)
        yield _server


def total(s3, **options):
    return dk.kernel_sum(s3.points, s3.values[:50], kernel=KERNEL, **{"storage_options": s3.options} | options)


def expected(s3):
    return dk.kernel_sum(s3.values, s3.values[:50], kernel=KERNEL).values


@pytest.mark.usefixtures("cluster")
def test_workers_read_and_write_a_bucket_and_no_credential_shows(s3, caplog):
    caplog.set_level(logging.DEBUG, "distkern")
    out, options = f"{s3.bucket}/sums.zarr", {"storage_options": s3.options}
    result = dk.kernel_sum(s3.points, kernel=KERNEL, out=out, **options)
    np.testing.assert_allclose(result.values[:50], expected(s3), rtol=1e-12)
    result.save(f"{s3.bucket}/saved.zarr", **options)
    np.testing.assert_array_equal(dk.load(f"{s3.bucket}/saved.zarr", **options).values, result.values[:])
    with pytest.raises(FileExistsError) as refusal:
        total(s3, out=out)
    names = s3.files.find(s3.bucket)
    assert not [name for name in names if "lease" in name]
    shown = [
        result,
        result.values,
        as_points(s3.points, **options),
        refusal.value,
        caplog.text,
        inspect(out, **options),
    ]
    text = repr([*shown, *(s3.files.cat(name) for name in names if name.endswith(".json"))])
    assert out in text
    assert KEY not in text
    assert SECRET not in text


def test_a_fitted_density_shows_and_saves_no_credential(s3, tmp_path):
    density = dk.KernelDensity(1.0, storage_options=s3.options).fit(s3.points)
    density.save(tmp_path / "density.zarr")
    assert SECRET not in repr(density) + density._repr_html_() + (tmp_path / "density.zarr/zarr.json").read_text()


def test_files_in_a_bucket(s3):
    for name in ("part-1.csv", "part-2.parquet"):
        write_table(f"{s3.bucket}/{name}", {("x", "y"): s3.values[:9]}, storage_options=s3.options)
    points = as_points(f"{s3.bucket}/part-*", storage_options=s3.options)
    np.testing.assert_array_equal(points.read(0, 18), np.tile(s3.values[:9], (2, 1)))


@pytest.mark.parametrize(("method", "faults"), [("GET", ["stall", 500, 500]), ("PUT", [500, 500])])
def test_passing_errors_are_retried(method, faults, s3):
    s3.method, s3.faults = method, list(faults)
    impatient = s3.options | {"config_kwargs": s3.options["config_kwargs"] | {"read_timeout": 1}}
    with dask.config.set({"distkern.retries": 9}):
        result = total(s3, out=f"{s3.bucket}/sums.zarr", storage_options=impatient if "stall" in faults else s3.options)
        np.testing.assert_allclose(result.values[:], expected(s3), rtol=1e-12)
    assert not s3.faults


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_a_lasting_error_is_named_and_the_call_can_be_repeated(method, s3):
    out = f"{s3.bucket}/sums.zarr"
    s3.method, s3.faults = method, [500] * 1000
    with pytest.raises(StoreError, match=f"{s3.bucket}.*Out of order") as failure:
        total(s3, out=out)
    assert SECRET not in "".join(traceback.format_exception(failure.value))
    s3.faults = []
    assert method == "GET" or not json.loads(s3.files.cat(f"{out}/zarr.json"))["attributes"]["distkern"]["complete"]
    np.testing.assert_allclose(total(s3, out=out).values[:], expected(s3), rtol=1e-12)


def test_a_bucket_is_guarded_like_a_disk(s3):
    lease = lease_for(f"{s3.bucket}/sums.zarr", s3.options)
    with pytest.raises(FileExistsError, match="being written by"):
        total(s3, out=f"{s3.bucket}/sums.zarr", overwrite=True)
    lease.release()
    s3.files.pipe(f"{s3.bucket}/letters/a", b"mine")
    with pytest.raises(FileExistsError, match="not Zarr data"):
        total(s3, out=f"{s3.bucket}/letters", overwrite=True)
    points = as_points(s3.points, storage_options=s3.options)
    before = points.fingerprint()
    s3.files.rm(f"{s3.points}/c/1/0")
    assert points.fingerprint() != before
    with pytest.raises(StoreError, match=r"Missing chunk \(1, 0\)"):
        total(s3)


def test_credentials_in_a_url_are_left_out():
    assert redacted("at 'https://me:pass@host/a.zarr?sig=abc&b=1' now") == "at 'https://host/a.zarr' now"
