"""Makes the key and certificate of a cluster in a new private FOLDER. Whoever has them can run code on the cluster."""

from pathlib import Path

import click
import yaml
from distributed import Security


def settings(folder):
    """Dask's configuration for TLS with the files in this folder, under which it refuses plain connections."""
    pair = {"cert": str(folder / "tls.crt"), "key": str(folder / "tls.key")}
    tls = {"ca-file": pair["cert"], **{role: dict(pair) for role in ("scheduler", "worker", "client")}}
    return {"distributed": {"comm": {"require-encryption": True, "default-scheme": "tls", "tls": tls}}}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path, resolve_path=True))
def main(folder):
    if folder.exists():
        raise click.UsageError(f"{folder} exists. Name a new folder.")
    folder.mkdir(0o700, parents=True)
    security = Security.temporary()
    (folder / "tls.key").touch(0o600)
    (folder / "tls.key").write_text(security.tls_client_key)
    (folder / "tls.crt").write_text(security.tls_client_cert)
    (folder / "dask.yaml").write_text(yaml.safe_dump(settings(folder)))
    click.echo(f"export DASK_CONFIG={folder / 'dask.yaml'}")


if __name__ == "__main__":
    main()
