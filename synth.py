"""The same as `f5-lightning synth`."""

import sys

from f5_lightning.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["synth", *sys.argv[1:]]))
