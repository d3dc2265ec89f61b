"""Runs the manual's shell examples on small tables. Those of clusters.md need hosts, and tests/cluster covers them."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner

import distkern as dk
from distkern.cli import main

ROOT = Path(__file__).parent.parent


def commands(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [line for block in blocks for line in block.splitlines() if re.match("distkern |python workflows/", line)]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if commands(page)]


@pytest.fixture
def inputs(tmp_path, monkeypatch, rng):
    """Writes each file that some commands read before any of them has written it."""
    monkeypatch.chdir(tmp_path)
    depth, mass, month = rng.normal(size=300), rng.normal(size=300), rng.integers(12, size=300)
    table = pd.DataFrame({"id": np.arange(300), "depth": depth, "mass": mass, "month": month})
    table = table.assign(price=depth + mass**2, label=(depth > 0).astype(int), answer=(mass > 0).astype(int))

    def write(lines):
        text = " ".join(lines)
        made = re.findall(r"(?:--out|-o|--functions|ingest \S+) (\S+)", text)
        for name in {name.replace("*", "0") for name in re.findall(r"[\w/*]+\.(?:csv|parquet|zarr)", text)} - {*made}:
            Path(name).parent.mkdir(exist_ok=True)
            if name == "rows.zarr":
                table.to_parquet("source.parquet")
                dk.ingest("source.parquet", name)
            elif name.endswith("zarr"):
                zarr.create_array(name, data=rng.normal(size=(1200, 2)))
            else:
                table.to_csv(name, index=False) if name.endswith("csv") else table.to_parquet(name)

    return write


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "clusters.md"], ids=lambda page: page.name)
def test_the_commands_of_a_page_run(page, inputs, cluster, monkeypatch):
    inputs(commands(page))
    for line in commands(page):
        line = re.sub(r"--workers \d+|--scheduler \S+", f"--scheduler {cluster.scheduler.address}", line)
        program, *words = shlex.split(line.partition(" > ")[0], comments=True)
        if program == "python":
            monkeypatch.setattr(sys, "argv", words)
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
        else:
            result = CliRunner().invoke(main, words, catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"
        assert all(Path(name).exists() for name in re.findall(r"(?:--out|-o|--plot|--functions) (\S+)", line))
