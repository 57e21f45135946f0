"""Finds out whether a GPU works, and tells its faults from others."""

import torch


def gpu_objection() -> str | None:
    """Tries a kernel, since torch also counts a card that its build or the driver cannot use."""
    if not torch.cuda.is_available():
        return "torch finds no CUDA device"
    try:
        ones = torch.ones(2, 2, device="cuda")
        (ones @ ones).sum().item()
    except Exception as error:
        return f"the CUDA device cannot be used: {first_line(error)}"
    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention plans anew for each shape of batch.
    return None


def is_gpu_fault(error: BaseException) -> bool:
    """CUDA's libraries raise plain runtime errors, which only their first words tell apart."""
    if isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError):
        return True
    return isinstance(error, RuntimeError) and str(error).lower().startswith(("cuda", "cudnn", "cusolver"))


def is_gpu_full(error: BaseException) -> bool:
    words = "out of memory", "ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or (
        is_gpu_fault(error) and any(each in str(error) for each in words)
    )


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".")
