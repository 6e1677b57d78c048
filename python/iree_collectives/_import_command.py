"""The `iree-collectives-import` command."""

import argparse
import sys
from pathlib import Path

from ._files import write_whole
from ._native import Error, __version__


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="iree-collectives-import",
        description="Turns a sharded JAX or XLA program into per-rank StableHLO for iree-collectives-compile.",
    )
    parser.add_argument("input", help="StableHLO text or bytecode, or a jax.export artifact; - for standard input")
    parser.add_argument("-o", "--output", default="-", help="where to write the text; by default standard output")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    options = parser.parse_args()
    try:
        source = sys.stdin.buffer.read() if options.input == "-" else Path(options.input).read_bytes()
        if (
            "-" not in (options.input, options.output)
            and Path(options.output).resolve() == Path(options.input).resolve()
        ):
            raise Error("the output would overwrite it; give that another name")
        from .importer import import_program

        text = import_program(source).encode()
        if options.output == "-":
            sys.stdout.buffer.write(text)
        else:
            write_whole(Path(options.output), text)
    except Error as error:
        sys.exit(f"{parser.prog}: error: {options.input}: {error}")
    except OSError as error:
        sys.exit(f"{parser.prog}: error: {error}")
