"""`python -m platform.search SPEC`: the same as `unshaken search SPEC`."""

import sys

from platform.cli import main

if __name__ == "__main__":
    main(["search", *sys.argv[1:]])
