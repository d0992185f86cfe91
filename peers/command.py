"""Runs the release binary."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).parent.parent
BINARY = ROOT / "target/release/lssflow"


def run(folder: Path, *options: str, settings: Mapping[str, object] | None = None) -> Path:
    """Runs pipelines/lcdm.yaml with its cache in `folder`, and returns the results folder."""
    overrides = [f"--set={key}={json.dumps(value)}" for key, value in (settings or {}).items()]
    places = [f"--cache={folder / 'cache'}", f"--out={folder / 'out'}"]
    pipeline = [str(BINARY), "run", str(ROOT / "pipelines/lcdm.yaml")]
    subprocess.run([*pipeline, *places, *overrides, *options], check=True, stdout=subprocess.DEVNULL)
    return folder / "out"


def run_pipeline(folder: Path, pipeline: Mapping[str, object], *options: str) -> Path:
    """Writes a pipeline into `folder` and runs it there. Returns the results folder."""
    (folder / "p.yaml").write_text(json.dumps(pipeline))
    subprocess.run(
        [str(BINARY), "run", "p.yaml", *options], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )
    return folder / "results/p"
