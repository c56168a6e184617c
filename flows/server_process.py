"""A Prefect server on an inherited socket, which its standard input starts and stops.

That is a pipe from the parent: a line starts the server, and its end stops it, even if the parent
is killed.
"""

import socket
import sys
import threading

import uvicorn

from flows.cli.loading import exit_without_collecting, load_module


def serve(descriptor: int, *, with_ui: bool) -> None:
    exit_without_collecting()
    create_app = load_module("prefect.server.api.server").create_app
    if not sys.stdin.readline():
        return
    # An `ephemeral` app records runs, but starts no scheduler and serves no UI.
    app = create_app(ephemeral=not with_ui)
    config = uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=3)
    server = uvicorn.Server(config)

    def stop_with_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run(sockets=[socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    serve(int(sys.argv[1]), with_ui=sys.argv[2] == "ui")
