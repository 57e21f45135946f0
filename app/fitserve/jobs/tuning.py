"""Sets a process up for fitting."""

import os


def tune_environment() -> None:
    """Job processes inherit these, and torch reads them as it is imported."""
    # A fit makes and drops many arrays of a few megabytes, and page faults on those can take a third of its time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch asks for huge pages, as numpy does.
    # torch's idle threads would spin for milliseconds on cores that other threads need.
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")
    # Counting the cards would otherwise start CUDA, which a process that is then forked must not do.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    # torch would compile some CUDA products with Triton, which needs a C compiler.
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
