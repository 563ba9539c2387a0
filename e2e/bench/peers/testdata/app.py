"""A WSGI app that takes a second to load and 10 ms to answer, leaks, and dies at 128 MiB."""
import os
import time
from collections.abc import Callable
from typing import Any

LEAK = int(os.environ["LEAK_BYTES"])
LIMIT = 128 << 20

ledger = os.open(os.environ["LEDGER"], os.O_WRONLY | os.O_APPEND)
leaked: list[bytes] = []
time.sleep(1)


def private_memory() -> int:
    with open("/proc/self/statm") as statm:
        _, resident, shared = map(int, statm.read().split()[:3])
    return (resident - shared) * os.sysconf("SC_PAGESIZE")


def app(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    request_id = environ["HTTP_X_REQUEST_ID"].encode()
    os.write(ledger, request_id + b"\n")
    leaked.append(b"x" * LEAK)
    if private_memory() >= LIMIT:
        print("out of memory", file=environ["wsgi.errors"], flush=True)
        os._exit(1)
    body = environ["wsgi.input"].read() if environ["REQUEST_METHOD"] == "POST" else request_id
    time.sleep(0.01)
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
