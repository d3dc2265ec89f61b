import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.config
import numpy as np
import pytest
import zarr

import distkern as dk
from distkern.data import as_points, open_output
from distkern.data.inspecting import inspect
from distkern.data.keys import content_key
from distkern.engine import Work, fold, map_items, map_pairs, map_rows, resumable
from distkern.engine.jobs import Job

KERNEL = dk.Gaussian(1)
# Each takes a store and a place for `out`, and gives the arrays to compare.
CALLS = {
    "exact": lambda x, out: [dk.kernel_sum(x, kernel=KERNEL).values],
    "sliced": lambda x, out: [dk.kernel_sum(x, kernel=KERNEL, method=dk.Sliced(200), out=out).values[:]],
    "density": lambda x, out: [dk.KernelDensity(0.5, method="exact").fit(x).loo_score_samples(out)[:]],
    "thin": lambda x, out: [dk.thin(x, 32, kernel=KERNEL).indices],
    "sparsify": lambda x, out: [(q := dk.sparsify(x, kernel=dk.Gaussian(2), mass=0.3)).indices, q.weights],
    "spectrum": lambda x, out: [dk.KernelSpectrum(3, kernel=KERNEL).fit(x).eigenvalues_],
}


class Tasks:
    """Records the tasks that finish, and stops the call in place of the one after `limit`."""

    def __init__(self, monkeypatch):
        self.names, self.limit, call = [], None, Job.call

        def counted(job, function, *arguments):
            counts = function is job.leaf and job.name != "find finished blocks"
            if counts and len(self.names) == self.limit:
                raise KeyboardInterrupt
            state = call(job, function, *arguments)
            self.names += [job.name] * counts
            return state

        monkeypatch.setattr(Job, "call", counted)

    def of(self, call, limit=None):
        self.names, self.limit, self.result = [], limit, None
        if limit is None:
            self.result = call()
        else:
            with pytest.raises(KeyboardInterrupt):
                call()
        return self.names


@pytest.fixture
def left(tmp_path):
    """Lists what checkpoints, scratch stores and leases are lying about."""
    settings = {"distkern.checkpoints": str(tmp_path / "kept"), "distkern.scratch": str(tmp_path / "kept")}
    with dask.config.set({**settings, "distkern.checkpoint-after": 0, "distkern.memory": "2MB", "scheduler": "sync"}):
        yield lambda: [*tmp_path.glob("kept/*"), *tmp_path.glob(".*")]


@pytest.fixture
def tasks(monkeypatch, left):
    return Tasks(monkeypatch)


@pytest.fixture
def points(store, rng):
    return store(rng.normal(size=(12_000, 3)), chunks=(500, 3))


@pytest.mark.parametrize("name", CALLS)
def test_a_stopped_call_continues_to_the_same_bits(name, points, tasks, left, tmp_path):
    clean = tasks.of(lambda: CALLS[name](points, tmp_path / "clean"))
    expected = tasks.result
    assert not left()
    tasks.of(lambda: CALLS[name](points, tmp_path / "out"), limit=len(clean) - 2)
    assert left()
    again = tasks.of(lambda: CALLS[name](points, tmp_path / "out"))
    np.testing.assert_equal(tasks.result, expected)
    assert len(again) - again.count("fit") == 2  # The fit is a call of its own, which had succeeded.
    assert not left()


@resumable
def three_phases(data, out, factor=1):
    points, work = as_points(data), Work("phase", 1e-5, row_bytes=400)
    output = open_output(out, (len(points),), "test", [points])
    mean = fold(lambda block: block.arrays[0].sum(axis=0), [points], work) / len(points)
    sums = open_output(None, (len(points),), "test", [])
    map_pairs(lambda y, x: y.arrays[0] @ x.arrays[0].sum(axis=0), [points], [points], Work("pairs", 1e-9), sums)
    inputs = [points, as_points(sums.complete())]
    map_rows(lambda block: (block.arrays[0] - mean).sum(axis=1) * factor + block.arrays[1][:, 0], inputs, work, output)
    return output.complete()[:]


@pytest.mark.parametrize("out", [None, "path", "array"])
def test_no_finished_task_is_run_again(out, points, tasks, tmp_path):
    total = len(tasks.of(lambda: three_phases(points, None)))
    expected = tasks.result
    for limit in (3, total // 2, total - 3):
        place = out and tmp_path / str(limit)
        if out == "array":
            place = zarr.create_array(place, shape=(12_000,), chunks=(250,), shards=(500,), dtype=float)
        tasks.of(lambda place=place: three_phases(points, place), limit)
        again = len(tasks.of(lambda place=place: three_phases(points, place)))
        assert abs(again - (total - limit)) <= (2 if out == "array" else 0)  # Its shards change the cut.
        np.testing.assert_array_equal(tasks.result, expected)


@pytest.mark.parametrize("stored", [False, True])
def test_changed_data_never_reuses_a_checkpoint(stored, points, tasks, left, tmp_path):
    values = zarr.open_array(points, mode="r+") if stored else zarr.open_array(points, mode="r")[:]
    data, out = points if stored else values, tmp_path / "out"
    total = len(tasks.of(lambda: three_phases(data, None)))
    tasks.of(lambda: three_phases(data, out), total - 2)
    values[7777, 1] += 1
    assert len(tasks.of(lambda: three_phases(data, out))) == total
    np.testing.assert_array_equal(tasks.result, three_phases(data, None))
    assert not left()


def test_the_unfinished_output_of_other_options_is_neither_reused_nor_lost(points, tasks, tmp_path):
    total = len(tasks.of(lambda: three_phases(points, None)))
    tasks.of(lambda: three_phases(points, tmp_path / "out"), total - 2)
    assert inspect(tmp_path / "out")["complete"] is False
    with pytest.raises(FileExistsError, match="unfinished output of another call"):
        three_phases(points, tmp_path / "out", factor=2)
    assert len(tasks.of(lambda: three_phases(points, tmp_path / "out"))) == 2


def test_a_key_follows_a_users_code_and_the_values_it_reads():
    def key(source, **names):
        return content_key((dk.Radial(eval(source, {"np": np, "__name__": "mine", **names})),), str)

    keys = [key("lambda r: np.exp(-r / h)", h=h) for h in (1, 1, 2)] + [key("lambda r: np.exp(-r * h)", h=1)]
    assert keys[0] == keys[1]
    assert len({None, *keys}) == 4


def test_damaged_checkpoints_and_chunks_are_computed_again(points, tasks, left, tmp_path):
    total = len(tasks.of(lambda: three_phases(points, None)))
    expected = tasks.result
    tasks.of(lambda: three_phases(points, tmp_path / "out"), total - 2)
    (folder,) = left()
    assert folder.stat().st_mode & 0o777 == 0o700
    for path in [*folder.iterdir(), *tmp_path.glob("out/c/*")]:
        content = bytearray(path.read_bytes())
        content[-20] ^= 1
        path.write_bytes(content)
    tasks.of(lambda: three_phases(points, tmp_path / "out"))
    np.testing.assert_array_equal(tasks.result, expected)


def test_a_checkpoint_rebuilds_data_only(tasks):
    call = resumable(lambda: map_items(lambda i: Path("a") if i % 2 else np.ones(2), range(4), "objects"))
    tasks.of(call, 2)
    assert len(tasks.of(call)) == 3


def test_a_job_goes_on_where_checkpoints_cannot_be_written(points, left, tmp_path, caplog):
    expected = three_phases(points, None)
    (tmp_path / "file").touch()
    with dask.config.set({"distkern.checkpoints": str(tmp_path / "file")}):
        np.testing.assert_array_equal(three_phases(points, None), expected)
    assert "without checkpoints" in caplog.text


def test_abandoned_checkpoints_expire(points, tasks, left):
    tasks.of(lambda: three_phases(points, None, factor=2), 5)
    os.utime(left()[0], (0, 0))
    tasks.of(lambda: three_phases(points, None))
    assert not left()


def test_the_lease_of_another_host_lapses(tmp_path):
    lease = tmp_path / ".out.lease"
    lease.write_text(json.dumps({"host": "elsewhere", "pid": 1, "born": 0}))
    with pytest.raises(FileExistsError, match="process 1 on elsewhere"):
        dk.kernel_sum([0.0], kernel=KERNEL, out=tmp_path / "out")
    os.utime(lease, (0, 0))
    assert dk.kernel_sum([0.0], kernel=KERNEL, out=tmp_path / "out").values[0] == 1
    assert not lease.exists()


def test_after_an_interrupt_running_tasks_end_at_their_next_block():
    started, counter = threading.Barrier(2, timeout=60), itertools.count()
    failed = threading.Event()

    def step(block):
        if (number := next(counter)) < 2:
            started.wait()
        if number == 0:
            raise KeyboardInterrupt
        failed.wait(60)

    with ThreadPoolExecutor(2) as pool, dask.config.set(pool=pool, scheduler="threads"):
        with pytest.raises(KeyboardInterrupt):
            fold(step, [as_points(np.zeros(10_000))], Work("test", 1e-6, row_bytes=10**6))
        failed.set()
    assert next(counter) == 2


# A slow start makes the call worth resuming. The third write hangs, so that the test can act meanwhile.
CLIENT = """
import signal, sys, time, distkern as dk
from distkern.data.outputs import StoredOutput
from distkern.engine.jobs import Job
write, call, writes = StoredOutput.write, Job.call, []
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell would have it ignored.

def slow_start(job, *arguments):
    Job.call = call
    time.sleep(1)
    return call(job, *arguments)

def hang(self, *arguments):
    if len(writes) == 2:
        print("waiting", flush=True)
        time.sleep(100)
    writes.append(write(self, *arguments))

Job.call, StoredOutput.write = slow_start, hang
dk.kernel_sum(sys.argv[1], kernel=dk.Gaussian(1), method=dk.Sliced(200), out=sys.argv[2])
"""


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_client_that_is_killed_is_the_only_writer_and_then_resumes(stop, store, rng, tasks, left, tmp_path):
    points, out = store(rng.normal(size=(30_000, 3)), chunks=(2000, 3)), str(tmp_path / "out")
    settings = {"DASK_DISTKERN__CHECKPOINTS": str(tmp_path / "kept"), "DASK_DISTKERN__MEMORY": "2MB"}
    environment = os.environ | settings | {"DASK_SCHEDULER": "sync"}
    command = [sys.executable, "-c", CLIENT, points, out]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as client:
        try:
            assert client.stdout.readline() == b"waiting\n"
            with pytest.raises(FileExistsError, match=f"being written by process {client.pid}"):
                dk.kernel_sum(points, kernel=KERNEL, out=out, overwrite=True)
            assert "2 of" in inspect(out)["status"]
        finally:
            client.send_signal(stop)
    written = {path: path.stat().st_mtime_ns for path in Path(out).glob("c/*")}
    again = tasks.of(lambda: CALLS["sliced"](points, out))
    assert written == {path: path.stat().st_mtime_ns for path in written}
    resumed = tasks.result
    assert not left()
    clean = tasks.of(lambda: CALLS["sliced"](points, None))
    np.testing.assert_array_equal(resumed, tasks.result)
    assert any("sketch" in name for name in clean)
    assert set(again) == {clean[-1]}
