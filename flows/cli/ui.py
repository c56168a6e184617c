"""`prismclip ui`"""

import sys
from argparse import Namespace
from contextlib import suppress

from prefect.settings import get_current_settings

from flows.cli.output import print_json
from flows.local_server import local_server
from schemas.errors import RunError


def main(arguments: Namespace) -> None:
    settings = get_current_settings()
    if settings.api.url:
        _announce(str(settings.ui_url), "Runs report to the configured Prefect server", arguments)
        return
    with local_server(arguments.port, with_ui=True) as server, suppress(KeyboardInterrupt):
        _announce(server.url, "The Prefect UI runs until you press Ctrl-C", arguments)
        raise RunError(f"the Prefect server stopped with status {server.process.wait()}")


def _announce(url: str, message: str, arguments: Namespace) -> None:
    if arguments.json:
        print_json({"url": url})
    else:
        print(f"{message}: {url}")
    sys.stdout.flush()
