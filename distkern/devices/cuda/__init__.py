"""The CUDA device, through CuPy. Its sources are compiled by NVRTC on first use, so no toolkit is needed."""
