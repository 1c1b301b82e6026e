"""Time cospeech through each interface, and print the results as Markdown. `--help` lists the subsets."""

import sys

from cospeech.benchmarks.timings.table import main

if __name__ == "__main__":
    sys.exit(main())
