"""The entry point: sets the process up, and turns errors into exit statuses."""

import logging
import os
import signal
import sys
from pathlib import Path

_INSTALLED_IN = Path(__file__).resolve().parents[2]


def main(argv: list[str] | None = None) -> int:
    _ignore_users_modules()
    from flows.cli.arguments import parse_arguments
    from flows.cli.loading import exit_without_collecting, load_module
    from infra.signals import exit_on_signals
    from schemas.errors import InputError, RunError

    _log_to_standard_error()
    exit_on_signals()
    exit_without_collecting()
    try:
        arguments = parse_arguments(argv)
        load_module(f"flows.cli.{arguments.module}").main(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `prismclip sql ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, RunError, OSError) as error:
        print(f"prismclip: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("prismclip: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _ignore_users_modules() -> None:
    """With PYTHONPATH set, a user's own `models.py` or `tasks.py` would be imported for ours."""

    def shadows_ours(folder: Path) -> bool:
        packages = ("infra", "models", "schemas", "tasks")
        files = (file for name in packages for file in (f"{name}.py", f"{name}/__init__.py"))
        return folder != _INSTALLED_IN and any((folder / file).exists() for file in files)

    sys.path[:] = [entry for entry in sys.path if not shadows_ours(Path(entry).resolve())]


def _log_to_standard_error() -> None:
    """The terminal gets our log. Prefect's own, tracebacks included, goes to its UI."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    handler = logging.StreamHandler(sys.stderr)
    if sys.stderr.isatty():  # the progress bar says the same
        handler.addFilter(lambda record: record.name != "prismclip.progress")
    log = logging.getLogger("prismclip")
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    log.propagate = False
