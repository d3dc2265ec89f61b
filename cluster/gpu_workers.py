"""Joins this host to the scheduler at ADDRESS with one worker for each GPU, and optionally some for the CPU."""

import asyncio
import contextlib
import signal

import click

from distkern.engine.local_cluster import LOOPBACK, quick_malloc, visible_gpus, worker_specs


async def serve(address, specs):
    async with contextlib.AsyncExitStack() as stack:
        nannies = [await stack.enter_async_context(spec["cls"](address, **spec["options"])) for spec in specs.values()]
        await asyncio.gather(*(nanny.finished() for nanny in nannies))


@click.command(help=__doc__)
@click.argument("address")
@click.option("--host", default=LOOPBACK, show_default=True, help="This host's address, as the others reach it.")
@click.option("--cpu-workers", type=click.IntRange(0), default=0, show_default=True)
@click.option("--memory-limit", default="auto", help="For each worker, such as 8GB.")
def main(address, host, cpu_workers, memory_limit):
    on_loopback = address.removeprefix("tcp://").removeprefix("tls://").startswith((f"{LOOPBACK}:", "localhost:"))
    if not address.startswith("tls://") and not (on_loopback and host == LOOPBACK):
        raise click.UsageError("Across hosts, use a tls:// address. cluster/certificates.py makes the keys.")
    if not on_loopback and host == LOOPBACK:
        raise click.UsageError("Give --host, an address at which the scheduler and the other workers reach this host.")
    specs = worker_specs(cpu_workers, visible_gpus(), memory_limit, host=host)
    if not specs:
        raise click.UsageError("No GPU is visible here. Check nvidia-smi, or give --cpu-workers.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with quick_malloc(), contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve(address, specs))


if __name__ == "__main__":
    main()
