"""Starts a scheduler and workers on this machine, on loopback, and keeps them until Ctrl-C."""

import contextlib
import signal
import threading

import click
from dask.system import CPU_COUNT

from distkern.engine.local_cluster import local_cluster, visible_gpus


@click.command(help=__doc__)
@click.option("--workers", type=click.IntRange(0), help="CPU workers. By default one for each core that no GPU needs.")
@click.option("--gpus/--no-gpus", default=True, help="One more worker for each visible GPU.")
@click.option("--memory-limit", default="auto", help="For each worker, such as 2GB.")
@click.option("--port", default=8786, show_default=True)
@click.option("--dashboard-port", default=8787, show_default=True)
def main(workers, gpus, memory_limit, port, dashboard_port):
    cards = visible_gpus() if gpus else []
    workers = max(0, CPU_COUNT - len(cards)) if workers is None else workers
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with local_cluster(workers, memory_limit, gpus=cards, port=port, dashboard_port=dashboard_port) as client:
        click.echo(f"{client.scheduler.address} with {workers} CPU and {len(cards)} GPU workers")
        click.echo(f"Dashboard, if Bokeh is installed: {client.dashboard_link}")
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()


if __name__ == "__main__":
    main()
