"""Runs every benchmark in a process of its own, and passes its options on: `python -m benchmarks --quick`."""

import os
import subprocess
import sys
from pathlib import Path


def main():
    # Overrides that pin OpenBLAS to an older CPU would slow the peers.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    failed = []
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        if '__name__ == "__main__"' in path.read_text(encoding="utf-8"):
            print(f"\n## {path.stem}", flush=True)
            if subprocess.run(
                [sys.executable, "-m", f"benchmarks.{path.stem}", *sys.argv[1:]], env=environment
            ).returncode:
                failed.append(path.stem)
    sys.exit(f"These benchmarks failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
