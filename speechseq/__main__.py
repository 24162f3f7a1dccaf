"""The entry point. It makes the process-wide settings that the Python API must not make."""

import atexit
import gc
import os
import sys

lazy from speechseq.cli.main import main

# With the default threshold, the collector traverses the imported modules many times.
ALLOCATIONS_PER_COLLECTION = 20_000


def start() -> None:
    # speechseq runs one thread per core. OpenBLAS's threads would spin and slow down the imports.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    atexit.register(_skip_final_collection)
    main(prog_name="speechseq")


def _skip_final_collection() -> None:
    """Leave the models to the operating system, which frees them faster.

    torch's compiler imports triton, whose bindings would report the frozen objects as leaks.
    """
    if "torch" not in sys.modules:
        gc.freeze()


if __name__ == "__main__":
    start()
