"""The toolkit's optional parts. Together they weigh gigabytes, so a managed toolkit has only those asked for."""

import re

from buildmatrix.errors import suggest

# name: (its conda package, how its headers and link names start)
_LIBRARIES = {
    "cublas": ("libcublas-dev", "cublas"),
    "cufft": ("libcufft-dev", "cufft"),
    "curand": ("libcurand-dev", "curand"),
    "cusolver": ("libcusolver-dev", "cusolver"),
    "cusparse": ("libcusparse-dev", "cusparse"),
    "npp": ("libnpp-dev", "npp"),
    "nvjpeg": ("libnvjpeg-dev", "nvjpeg"),
    "nvml": ("cuda-nvml-dev", "nvml|nvidia-ml"),
    "nvrtc": ("cuda-nvrtc-dev", "nvrtc"),
    "nvtx": ("cuda-nvtx-dev", "nvtx|nvToolsExt"),
    "profiler": ("cuda-profiler-api", "cuda_profiler_api|cudaProfiler"),
}
_LIBRARIES |= {
    f"{name}_static": (package.replace("-dev", "-static"), rf"{name}\w*_static")
    for name, (package, _) in _LIBRARIES.items()
    if package.startswith("lib") or name == "nvrtc"
}
# What stands before a library's name in an #include, a compiler's error, a link flag or a CMake file.
_USE = r"""(?:include\s*[<"]|error: '?|(?<!\w)-l|CUDA::|CUDA_(?=\w+_LIBRAR))(?:{})"""


def library_name(value: object) -> str:
    """Return the name of a part of the toolkit in its one spelling, or raise ValueError."""
    name = str(value).strip().lower()
    if name not in _LIBRARIES:
        raise ValueError(f'"{value}" is not a known part of the toolkit. {suggest(name, _LIBRARIES)}')
    return name


def package_of(name: str) -> str:
    """Return the conda package that holds a part of the toolkit."""
    package, _ = _LIBRARIES[name]
    return package


def libraries_named_in(text: str) -> list[str]:
    """Return the parts of the toolkit that source code, a build file or an error message refers to."""
    return [name for name, (_, start) in _LIBRARIES.items() if re.search(_USE.format(start), text, re.IGNORECASE)]
