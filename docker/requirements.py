"""Prints what Relay Lab needs in a container, so that this can be installed before the source is at hand."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))

TO_RUN = [*_PYPROJECT["project"]["dependencies"], *_PYPROJECT["project"]["optional-dependencies"]["postgres"]]
TO_BUILD = _PYPROJECT["build-system"]["requires"]
TO_TEST = ["editables", "jsonschema", "pytest", "pytest-asyncio", "pytest-timeout", "pytest-xdist"]

if __name__ == "__main__":
    print(*TO_RUN, sep="\n")
