"""The entry point: picks the command, and turns failures into short messages."""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from plait.console import printable, quiet_libraries, stderr
from plait.engine.processes.children import REPORT, follow_parent
from plait.errors import PlaitError, require, suggest
from plait.speed import collector_paused, tuned_memory

# Each command's module, in which a function of the same name runs it.
COMMANDS = {
    "train": ("train", "train a model, resume a run, or sweep with -m"),
    "evaluate": ("evaluate", "score a model on labelled or held-out data"),
    "predict": ("use", "print a prediction for each input"),
    "encode": ("use", "print a vector for each input"),
    "score": ("use", "print a language model's log probability of each input"),
    "export": ("export", "write a folder for transformers, sentence-transformers or ONNX Runtime"),
    "data": ("inspect", "print the training rows as they are read"),
    "plugins": ("authoring", "list the encoders, tasks, adapters, optimisers and schedules"),
    "new": ("authoring", "write a working plugin to start from"),
    "check": ("authoring", "test that a plugin keeps the contract"),
}
TAKE_SETTINGS = ("train", "evaluate", "data")


def main(arguments: Sequence[str] | None = None) -> None:
    if REPORT in os.environ:
        follow_parent()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    atexit.register(gc.freeze)  # or Python spends seconds sweeping the libraries' objects at exit
    try:
        with quiet_libraries(), tuned_memory():
            dispatch(list(sys.argv[1:] if arguments is None else arguments))
            sys.stdout.flush()
    except PlaitError as error:
        _fail(str(error), error.status)
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)
    except BrokenPipeError:  # as in `plait data ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except ModuleNotFoundError as error:  # as where only ONNX Runtime's needs are installed
        _fail(f"{error}. Install it, or Plait with all that it depends on.", 1)
    except OSError as error:
        _fail(f"{error}." if error.errno else traceback.format_exc(), 1)
    except Exception as error:
        if _is_out_of_memory(error):
            advice = "Lower micro_batch_size or micro_batch_tokens: the result stays the same."
            _fail(f"Out of memory. {advice}", 1)
        _fail(traceback.format_exc(), 1)


def dispatch(arguments: list[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help"):
        listed = "\n".join(f"  {command:<10}{about}" for command, (_, about) in COMMANDS.items())
        print(f"usage: plait COMMAND [--help] ...\n\n{listed}\n")
        print("Try: plait train encoder=bert task=mlm")
    elif name == "--version":
        print(importlib.import_module("importlib.metadata").version("plait"))
    else:
        require(name in COMMANDS, f"There is no command {name}. {suggest(name, COMMANDS)}")
        module, about = COMMANDS[name]
        parser = argparse.ArgumentParser(f"plait {name}", description=f"{about.capitalize()}.")
        if name in TAKE_SETTINGS:
            importlib.import_module("plait.config.mistyped").refuse_mistyped(arguments[1:])
        with collector_paused():
            command = getattr(importlib.import_module(f"plait.cli.{module}"), name)
        command(parser, arguments[1:])


def _is_out_of_memory(error: Exception) -> bool:
    by_name = type(error).__name__ == "OutOfMemoryError"  # torch's, which may not be loaded
    return by_name or isinstance(error, MemoryError) or "can't allocate memory" in str(error)


def _fail(message: str, status: int) -> NoReturn:
    if REPORT in os.environ:
        Path(os.environ[REPORT]).write_text(message, encoding="utf-8", errors="backslashreplace")
    else:
        stderr.print(printable(message.rstrip()))
    sys.exit(status)
