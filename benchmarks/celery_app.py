"""The peer: Celery with its defaults, on Redis as broker and result store."""

import os

from celery import Celery


def make_app(url: str) -> Celery:
    app = Celery("bench", broker=url, backend=url)

    @app.task(name="echo", shared=False)
    def echo(payload: dict) -> dict:
        return payload

    return app


def __getattr__(name: str) -> Celery:
    """The worker's entry point."""
    if name != "app":
        raise AttributeError(name)
    return make_app(os.environ["BENCH_REDIS_URL"])
