"""`python train.py encoder=bert task=mlm` is the same program as `plait train ...`."""

import sys

from plait.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
