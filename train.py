"""The same as `f5-lightning train`."""

import sys

from f5_lightning.cli import train
from f5_lightning.cli.main import run_command

if __name__ == "__main__":
    sys.exit(run_command(lambda: train.main(sys.argv[1:])))
