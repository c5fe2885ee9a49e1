"""`make bench`, or `python -m tests.benchmarks [NAME...]`. Run it on an otherwise idle machine."""

import sys
from importlib import import_module

from tests.data import CMU

NAMES = ("reading", "extraction", "runtime", "ingestion", "pooling", "size", "registry", "studies", "epochs")

if not CMU.exists():
    sys.exit(f"The benchmarks need real tissue, and {CMU} is missing. See docs/development.md.")
for name in sys.argv[1:] or NAMES:
    module = import_module(f"tests.benchmarks.{name}")
    print(f"\n{module.__doc__}\n", flush=True)
    module.run()
