from argparse import ArgumentParser

import opgraft

from . import __doc__, documents

parser = ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
parser.parse_args()
try:
    documents.write()
except (opgraft.Error, OSError) as error:
    parser.exit(2, f"{error}\n")
