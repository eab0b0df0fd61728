"""`plait train`, with Hydra's flags."""

import argparse
from typing import Any

from omegaconf import OmegaConf

from plait.config.compose import Request, compose_raw, hydra_for, hydra_overrides, to_yaml
from plait.config.overrides import GROUPS
from plait.config.schema import Config
from plait.contract.structure import keys_of
from plait.errors import require
from plait.run.resuming import resolve
from plait.run.start import start

INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="settings")
    parser.add_argument(
        "--config-dir",
        "-cd",
        "--config-path",
        "-cp",
        metavar="DIR",
        help="a folder of your own configs",
    )
    parser.add_argument("--config-name", "-cn", metavar="NAME", help="the primary config")


def request_of(options: argparse.Namespace) -> Request:
    return Request(options.overrides, options.config_dir, options.config_name)


def train(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_config_arguments(parser)
    parser.add_argument("--multirun", "-m", action="store_true", help="sweep the values given")
    parser.add_argument("--run", "-r", action="store_true", help="make one run (the default)")
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"), help="print the config")
    parser.add_argument("--package", "-p", metavar="KEY", help="with --cfg: print this part only")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: resolve interpolations")
    parser.add_argument(
        "--info", "-i", nargs="?", const="all", choices=INFO, help="print Hydra's view"
    )
    if {"-h", "--help", "--hydra-help"} & set(arguments):
        print(parser.format_help(), _choices(), sep="\n")
        return
    options = parser.parse_intermixed_args(arguments)
    request = request_of(options)
    if options.info:
        hydra = hydra_for(request)
        hydra.show_info(
            options.info, request.config_name or "config", hydra_overrides(hydra, request)
        )
    elif options.cfg:
        _print_config(request, options.cfg, options.package)
    elif options.multirun:
        from plait.sweeping.driver import sweep

        sweep(request)
    else:
        start(request)


def _print_config(request: Request, kind: str, package: str | None) -> None:
    shown: Any = OmegaConf.create(to_yaml(resolve(request)) if kind != "hydra" else "{}")
    if kind != "job":
        shown["hydra"] = OmegaConf.to_container(compose_raw(request).hydra)
    part = OmegaConf.select(shown, package) if package else shown
    require(part is not None, f"The config has nothing under {package}.")
    print(OmegaConf.to_yaml(part) if OmegaConf.is_config(part) else f"{part}\n", end="")


def _choices() -> str:
    loader = hydra_for(Request()).config_loader
    groups = [f"  {group}={' | '.join(loader.get_group_options(group))}" for group in GROUPS]
    sections: dict[str, list[str]] = {}
    for key in keys_of(Config):
        section, _, name = key.rpartition(".")
        if name not in ("name", *GROUPS):
            sections.setdefault(f"{section}." if section else "", []).append(name)
    keys = [f"  {section}{{{', '.join(names)}}}" for section, names in sections.items()]
    ending = "--cfg job prints every value, with the options of the chosen encoder and task."
    return "\n".join(["groups:", *groups, "", "keys:", *keys, "", ending])
