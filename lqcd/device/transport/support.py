"""What the GPUs and the MPI library at hand allow."""

import ctypes
import os
import sys

_MPICH_CUDA, _MPICH_HIP = 0, 2  # MPIX_GPU_SUPPORT_CUDA and MPIX_GPU_SUPPORT_HIP in MPICH's mpi.h


def gpu_is_amd() -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and bool(cupy.cuda.runtime.is_hip)


def mpi_takes_device_memory() -> bool | None:
    """Whether the MPI library says that it takes this kind of GPU's memory, or None if it does not say.

    A site's variables count only for the library that reads them, since mpi4py may be using another one.
    """
    from mpi4py import MPI

    version, amd = MPI.Get_library_version().upper(), gpu_is_amd()
    if "CRAY MPICH" in version:
        return os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1"
    if version.startswith("MVAPICH2"):
        return os.environ.get("MV2_USE_ROCM" if amd else "MV2_USE_CUDA") == "1"
    library = ctypes.CDLL(MPI.__file__)
    if hasattr(library, "MPIX_GPU_query_support"):
        # MPICH before 4.0 returns an error here if it has no GPU support. Its MPIX_Query_cuda_support aborts.
        supported = ctypes.c_int(0)
        failed = library.MPIX_GPU_query_support(_MPICH_HIP if amd else _MPICH_CUDA, ctypes.pointer(supported))
        return not failed and bool(supported.value)
    open_mpi_query = getattr(library, "MPIX_Query_rocm_support" if amd else "MPIX_Query_cuda_support", None)
    return None if open_mpi_query is None else bool(open_mpi_query())
