"""On PYTHONPATH, this shortens each server's start.

Importing vLLM spends a fifth of its time collecting no garbage.
"""

import gc

gc.set_threshold(50_000)
