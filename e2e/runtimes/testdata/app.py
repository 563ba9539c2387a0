"""A WSGI app whose workers each leak on each POST."""
from collections.abc import Callable, Mapping

leaked: list[bytes] = []


def app(environ: Mapping[str, object], start_response: Callable[..., object]) -> list[bytes]:
    if environ["REQUEST_METHOD"] == "POST":
        leaked.append(b"x" * (300 << 10))
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
