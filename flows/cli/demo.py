"""`prismclip demo`"""

from argparse import Namespace
from pathlib import Path

from flows.cli.run import carry_out
from infra.config_file import load_config
from infra.progress import log
from infra.store import Store
from tasks.demo.data import write_demo


def main(arguments: Namespace) -> None:
    store = Store.at(arguments.store)
    config = write_demo(Path("prismclip-demo"))
    log.info("demo: running %s; the first run downloads 1.1 GB of models", config)
    carry_out(store, load_config(config), as_json=arguments.json)
