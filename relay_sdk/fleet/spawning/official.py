"""A spawn as the official broker reads it."""

from relay_sdk.wire.codec import Json


def with_official_fields(harness: str, input: Json) -> Json:
    """Version 11 reads `verify_ready` only from the harness's metadata, and `channel` but not `channels`."""
    config = {"runtime": "pty", "command": harness, "args": [], "metadata": {"verify_ready": input["verify_ready"]}}
    first = {"channel": input["channels"][0].removeprefix("#")} if input.get("channels") else {}
    return input | first | {"cli": harness, "runtime": "pty", "harness_config": config}
