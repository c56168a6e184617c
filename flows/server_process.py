"""A Prefect server on an inherited socket, which its standard input starts and stops.

That is a pipe from the parent: a line starts the server, and its end stops it, even if the parent
is killed.
"""

import asyncio
import socket
import sys
import threading

import uvicorn

from flows.cli.loading import exit_without_collecting, load_module

_RECANCEL_SECONDS = 0.3


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Cancelled during a pass, Prefect's check of automations first sleeps for 5 seconds."""
        stopping = asyncio.create_task(super().shutdown(sockets))
        while not stopping.done():
            await asyncio.wait([stopping], timeout=_RECANCEL_SECONDS)
            for task in asyncio.all_tasks():
                if task.cancelling() and "evaluate_periodically" in repr(task.get_coro()):
                    task.cancel()
        await stopping


def serve(descriptor: int, *, with_ui: bool) -> None:
    exit_without_collecting()
    create_app = load_module("prefect.server.api.server").create_app
    if not sys.stdin.readline():
        return
    # An `ephemeral` app records runs, but starts no scheduler and serves no UI.
    app = create_app(ephemeral=not with_ui)
    config = uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=3)
    server = _Server(config)

    def stop_with_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run(sockets=[socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    serve(int(sys.argv[1]), with_ui=sys.argv[2] == "ui")
