"""Calling Docker from the scripts in this folder. None of them pulls an image."""

import shutil
import subprocess


def image_id(image: str) -> str:
    """Exits with the remedy if there is no engine, or it lacks the image."""
    if not shutil.which("docker") or subprocess.run(["docker", "version"], capture_output=True).returncode:
        raise SystemExit("error: No Docker engine answers. `docker version` says why.")
    found = subprocess.run(["docker", "image", "inspect", "--format={{.Id}}", image], capture_output=True, text=True)
    if found.returncode:
        raise SystemExit(
            f"error: The image {image} is not on this machine, and this never pulls one. Run `docker pull {image}`, "
            "or name another with BASE_IMAGE. Where nothing can be pulled, `make docker-base` makes a stand-in."
        )
    return found.stdout.strip()
