"""`python -m dasweep.launch ...` is `dasweep launch ...`."""

import sys

from dasweep.cli import main

if __name__ == "__main__":
    sys.exit(main(["launch", *sys.argv[1:]]))
