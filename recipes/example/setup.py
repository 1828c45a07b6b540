from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

# The stable ABI passes only C types to torch, so the extension may use another C++ standard library.
STABLE_ABI = ["-DTORCH_TARGET_VERSION=0x020a000000000000", "-DUSE_CUDA"]

setup(
    name="fusedops",
    version="1.0",
    packages=["fusedops"],
    ext_modules=[
        CUDAExtension(
            "fusedops._C",
            ["csrc/tensor_ops.cpp", "csrc/host_ops.cpp", "csrc/kernels.cu"],
            extra_compile_args={"cxx": ["-O3", "-g0", *STABLE_ABI], "nvcc": ["-O3"]},
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension},
)
