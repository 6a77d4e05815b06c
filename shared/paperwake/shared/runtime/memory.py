"""Returns freed memory to the operating system, which glibc does not do after a large job."""

import ctypes
import gc


def release_free_memory() -> None:
    gc.collect()
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
