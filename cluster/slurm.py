"""Runs a distkern COMMAND on workers that Slurm starts, over TLS, and ends their jobs afterwards.

\b
python cluster/slurm.py --jobs 50 --interface ib0 -- kde points.zarr --out scores.zarr
"""

import contextlib

import click
import dask.config
from dask_jobqueue import SLURMCluster
from distributed import Client

import distkern.cli
from distkern.engine.local_cluster import GPU_THREADS, LOOPBACK, MALLOC


@contextlib.contextmanager
def slurm_cluster(jobs, *, cores=1, memory="2GB", gpu=False, interface=None, shared=".", **options):
    """Yields the client. `shared` is a folder that all nodes see, for the job's keys and for temporary stores.

    Without `interface` everything listens on loopback, which serves a single node. `options` go to `SLURMCluster`.
    """
    address = {"interface": interface} if interface else {"host": LOOPBACK}
    listening = ["--dashboard-address", f"{LOOPBACK}:0", *([] if interface else ["--host", LOOPBACK])]
    with (
        dask.config.set({"distkern.scratch": dask.config.get("distkern.scratch", None) or shared}),
        SLURMCluster(
            job_name="distkern",
            cores=GPU_THREADS if gpu else cores,
            processes=1 if gpu else cores,
            memory=memory,
            interface=interface,
            security=True,
            shared_temp_directory=shared,
            scheduler_options={**address, "dashboard_address": f"{LOOPBACK}:0"},
            worker_extra_args=listening,
            job_extra_directives=["--gres=gpu:1"] if gpu else [],
            job_script_prologue=[f"export {name}={value}" for name, value in MALLOC.items()],
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(jobs=jobs)
        yield client


@click.command(help=__doc__)
@click.argument("command", nargs=-1, required=True)
@click.option("--jobs", type=click.IntRange(1), required=True)
@click.option("--cores", type=click.IntRange(1), default=1, show_default=True, help="Workers in each job.")
@click.option("--memory", default="2GB", show_default=True, help="For each job.")
@click.option("--gpu", is_flag=True, help="Each job is one worker with one GPU.")
@click.option("--interface", help="The network that joins the nodes, such as ib0. By default, loopback.")
@click.option("--shared", type=click.Path(exists=True, resolve_path=True), default=".", help="A folder that all see.")
@click.option("--walltime", default="01:00:00", show_default=True)
@click.option("--queue")
@click.option("--account")
@click.option("--log-directory", default="slurm-logs", show_default=True)
def main(command, **options):
    with slurm_cluster(**options) as client:
        client.wait_for_workers(1)
        distkern.cli.main(command, prog_name="distkern")


if __name__ == "__main__":
    main()
