"""The command line's grammar. It imports nothing heavy, so `--help` is instant."""

import argparse
from pathlib import Path
from typing import NoReturn

from schemas.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def _add_shared_options(parser: argparse.ArgumentParser) -> None:
    # SUPPRESS lets each option stand before or after the command's name.
    parser.add_argument(
        "--store",
        default=argparse.SUPPRESS,
        help="the artifact store (default: $PRISMCLIP_STORE, else ./prismclip-store)",
    )
    parser.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON value"
    )


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    """`module` names the module of `flows.cli` whose `main` carries out the command."""
    parser = _Parser(
        prog="prismclip",
        description="Recaption images, train CLIP on the captions and measure the result.",
    )
    _add_shared_options(parser)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, summary: str, module: str | None = None) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(module=module or name)
        _add_shared_options(added)
        return added

    command("demo", "run every stage on sample data, which is written to ./prismclip-demo")

    init = command("init", "write a commented config for a folder of images")
    init.add_argument("data", type=Path, metavar="DATA")
    init.add_argument(
        "--output", type=Path, default=Path("prismclip.yaml"), help="default: %(default)s"
    )

    run = command("run", "compute what the store lacks for a config")
    run.add_argument("config", type=Path, metavar="CONFIG")
    run.add_argument("--until", metavar="STAGE", help="run this stage and what it needs")
    run.add_argument("--only", metavar="STAGE", help="run this stage on inputs that exist")
    run.add_argument(
        "--force", metavar="STAGE", action="append", default=[], help="compute this stage again"
    )
    run.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        dest="overrides",
        help="replace one node of the config with YAML, such as train.steps=100",
    )

    evaluate = command("eval", "score a model", module="evaluate")
    evaluate.add_argument(
        "model", metavar="MODEL", help="such as ViT-B-32:openai, a run's id or a model folder"
    )
    for task, data in {
        "retrieval": "images with captions",
        "classification": "one folder per class",
        "segmentation": "images with masks",
    }.items():
        evaluate.add_argument(f"--{task}", metavar="PATH", action="append", default=[], help=data)
    evaluate.add_argument("--split", help="the split of every PATH, such as test")

    evaluate.add_argument(
        "--branches", help="of a multi-branch model: mean, best, or numbers such as 0,2"
    )

    export = command("export", "write a run's model for use without prismclip")
    export.add_argument("run", metavar="RUN", help="a run's id or the start of one")
    export.add_argument("folder", type=Path, metavar="DIR", help="must be new or empty")

    sql = command("sql", "query a run's tables with DuckDB")
    sql.add_argument("query", metavar="QUERY", help="`show tables` lists the tables")
    sql.add_argument("--run", help="a run's id or the start of one (default: the latest run)")

    ui = command("ui", "serve the Prefect UI on this machine")
    ui.add_argument("--port", type=int, default=4200, help="default: %(default)s")

    return parser.parse_args(argv, argparse.Namespace(store=None, json=False))
