"""The replay exchange's HTTP server. It listens on loopback only."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

import orjson

from freqai_ppo.errors import UserError
from freqai_ppo.replay.binance import answer, offline_config
from freqai_ppo.replay.faults import RateLimitError, RefusedRangeError, Serving
from freqai_ppo.replay.feed import CandleFeed


class RejectedError(Exception):
    """A request that is answered with one of Binance's error codes."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class ReplayExchange(ThreadingHTTPServer):
    """A server of a feed's candles, which runs in a thread for as long as its `with` block."""

    request_queue_size = 512  # a bot asks for all pairs at once, and a dropped one waits a second

    def __init__(self, feed: CandleFeed, port: int = 0, serving: Serving | None = None) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise UserError(f"Port {port} cannot be used ({error}). Choose another.") from error
        self.feed = feed
        self.serving = serving or Serving()
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.config = offline_config(self.url, self.serving.limits)

    def answer(self, method: str, path: str, query: Mapping[str, str]) -> Any:
        """Return the body of the answer to a request."""
        if method != "GET":
            raise RejectedError(-2015, "The replay exchange has no accounts.")
        return answer(self.feed, self.serving, path, query)

    def __enter__(self) -> Self:
        polling = {"poll_interval": 0.05}  # seconds for which a shutdown may wait
        threading.Thread(target=self.serve_forever, kwargs=polling, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.serving.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ReplayExchange
    # A connection stays open, and no answer waits to be sent: a rehearsal makes very many requests.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        """Answer a request, or send Binance's code for what is wrong with it."""
        url = urlsplit(self.path)
        try:
            form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            query = dict(parse_qsl(url.query or form))
            self._send(200, self.server.answer(self.command, url.path, query))
        except RejectedError as error:
            self._send(400, {"code": error.code, "msg": str(error)})
        except RateLimitError as error:
            self._send(429, {"code": -1003, "msg": str(error)})
        except RefusedRangeError as error:
            self._send(400, {"code": -1130, "msg": str(error)})
        except (LookupError, ValueError) as error:  # the code is that of an unknown symbol
            self._send(400, {"code": -1121, "msg": str(error)})

    def _send(self, status: int, body: Any) -> None:
        content = orjson.dumps(body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def handle(self) -> None:
        """Answer a connection's requests, until its client closes or drops it."""
        with suppress(ConnectionError):  # a bot that stops does not wait for its answers
            super().handle()

    def do_POST(self) -> None:
        """Answer an order like any other request."""
        self.do_GET()

    def do_DELETE(self) -> None:
        """Answer a cancellation like any other request."""
        self.do_GET()

    def log_message(self, *_: Any) -> None:
        """Log nothing: a bot asks every few seconds, and logs its own failures."""
