"""A WSGI app for pre-forked workers. They share a large table, and each leaks on each request."""
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from typing import Any

LEAK = 320 << 10
LIMIT = 192 << 20

table = b"x" * (48 << 20)
ledger = os.open(os.environ["LEDGER"], os.O_WRONLY | os.O_APPEND)
used = multiprocessing.Value("q", len(table))
leaked: list[bytes] = []


def app(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    request_id = environ["HTTP_X_REQUEST_ID"].encode()
    os.write(ledger, request_id + b"\n")
    leaked.append(b"x" * LEAK)
    with used.get_lock():
        used.value += LEAK
        if used.value >= LIMIT:
            os.kill(os.getppid(), signal.SIGKILL)
            os._exit(1)
    body = environ["wsgi.input"].read() if environ["REQUEST_METHOD"] == "POST" else request_id
    time.sleep(0.1)
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
