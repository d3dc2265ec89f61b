"""The CUDA device, through CuPy. Its sources are compiled by NVRTC on first use, and CuPy caches the result."""
