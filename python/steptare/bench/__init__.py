"""`steptare bench`: benchmarks any module, each case in new processes.

Only the ranks import torch. A sharding of your own builds on `steptare.bench.sharding`.
"""

from ._command import main

__all__ = ["main"]
