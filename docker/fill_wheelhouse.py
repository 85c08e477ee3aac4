"""fill_wheelhouse.py IMAGE: downloads the wheels that suit a base image, with this machine's pip and its settings."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from engine import image_id
from requirements import ROOT, TO_BUILD, TO_RUN, TO_TEST

WHEELHOUSE = ROOT / "docker/wheelhouse"
_DESCRIBE = "import platform as p; print(p.python_version(), p.machine(), *p.libc_ver())"
_OLDEST_GLIBC = 17


def _target_of(image: str) -> list[str]:
    """pip's flags for the image's Python, processor and C library."""
    run = ["docker", "run", "--rm", "--network=none", "--entrypoint=python3", image_id(image), "-c", _DESCRIBE]
    match subprocess.run(run, stdout=subprocess.PIPE, text=True).stdout.split():
        case [python, machine, "glibc", glibc]:
            minors = range(int(glibc.split(".")[1]), _OLDEST_GLIBC - 1, -1)
            tags = [*(f"manylinux_2_{minor}" for minor in minors), "manylinux2014"]
            return [f"--python-version={python}", *(f"--platform={tag}_{machine}" for tag in tags)]
    raise SystemExit(f"error: {image} must have python3 and glibc, as Debian's and the slim Python images do.")


def download(image: str, folder: Path, *, offline: bool = False) -> None:
    """Offline, they all come from the wheelhouse."""
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
    places = [f"--dest={folder}", f"--find-links={WHEELHOUSE.as_uri()}", *(["--no-index"] if offline else [])]
    wanted = [f"--constraint={ROOT / 'constraints.txt'}", *TO_RUN, *TO_BUILD, *TO_TEST]
    if subprocess.run([*pip, *places, *_target_of(image), *wanted]).returncode:
        raise SystemExit(f"error: pip could not get the wheels.{' `make docker-wheelhouse` renews them.' * offline}")


def fill(image: str) -> None:
    """The old wheels go only once the new have all come, since a build trusts any wheelhouse that is not empty."""
    with tempfile.TemporaryDirectory() as fresh:
        download(image, Path(fresh))
        for wheel in WHEELHOUSE.glob("*.whl"):
            wheel.unlink()
        for wheel in Path(fresh).iterdir():
            shutil.move(wheel, WHEELHOUSE)
    print(f"{WHEELHOUSE.relative_to(ROOT)} holds {len([*WHEELHOUSE.glob('*.whl')])} wheels for {image}")


if __name__ == "__main__":
    fill(sys.argv[1])
