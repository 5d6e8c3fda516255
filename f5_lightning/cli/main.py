"""The `f5-lightning` command."""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from f5_lightning.errors import EarlyExit, InputError

COMMANDS = {
    "prepare": "convert a corpus or long recordings to validated manifests, mels and a report",
    "train": "train a model, or resume a run",
    "synth": "synthesize a text or a list in the voice of a reference recording",
    "edit": "replace words in a recording",
    "units": "fit speech units to a corpus, and write them in place of transcripts",
    "convert": "convert a recording to another voice",
    "evaluate": "score speech for WER, speaker similarity, MOS and speed",
    "serve": "serve a web page and the OpenAI speech API",
    "export": "write a model as a directory for the Hugging Face hub, for upstream's tools, or as ONNX",
    "info": "print a summary of a checkpoint",
    "tokens": "build a token list from a manifest",
    "phonemize": "write an editable lexicon for each language of a manifest",
    "text": "show how the front end normalizes and tokenizes a text",
    "demo": "generate a small corpus, train on it and synthesize, in about ten minutes",
}
STDERR_FILENO = 2


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    parser = argparse.ArgumentParser(prog="f5-lightning", description="Train and run F5-TTS.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1]).command
    return run_command(lambda: import_module(f"f5_lightning.cli.{command}").main(arguments[1:]))


def run_command(command: Callable[[], None]) -> int:
    """Run `command` and return its exit status. Input and OS errors are printed without a traceback."""
    log_to_stdout()
    _configure_gc()
    try:
        command()
        sys.stdout.flush()
    except BrokenPipeError:  # a reader such as `head` closed the pipe
        _redirect_to_devnull(sys.stdout.fileno())  # or the final flush at exit would raise again
        return 141
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except EarlyExit as stopped:
        return stopped.exit_status
    except KeyboardInterrupt:
        return 130
    return 0


def log_to_stdout() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal's encoding may not support all characters
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("f5_lightning")
    log.handlers = [logging.StreamHandler(sys.stdout)]
    log.propagate = False
    log.setLevel(logging.INFO)


def _configure_gc() -> None:
    """Importing torch creates a million long-lived objects. Cycle collection takes 20% of a short command's time."""
    gc.set_threshold(10_000)
    atexit.register(_skip_final_gc)


def _skip_final_gc() -> None:
    """Save up to three seconds at exit. Triton would then report its objects as leaks, so stderr is discarded."""
    gc.freeze()
    if "triton" in sys.modules:
        sys.stderr.flush()
        _redirect_to_devnull(STDERR_FILENO)


def _redirect_to_devnull(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
