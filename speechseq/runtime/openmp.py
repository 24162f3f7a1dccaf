"""Support for several OpenMP runtimes in one process, as in `adapt`, `train` and `plot map`.

On macOS, torch, FAISS and scikit-learn each bundle LLVM's runtime. The second one to initialize
aborts unless `KMP_DUPLICATE_LIB_OK` is set, and its worker threads crash in the first one's code.
With one thread each, they do not interfere.
"""

import os

lazy from threadpoolctl import ThreadpoolController

os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "True")  # as scikit-learn does on import


def get_openmp_thread_count(requested_count: int) -> int:
    """Return `requested_count`, or 1 if LLVM's runtime is loaded more than once.

    Call it after importing the library that will use the threads.
    """
    return requested_count if len(ThreadpoolController().select(prefix="libomp")) < 2 else 1
