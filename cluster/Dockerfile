# NOT RUN: this file is only parsed by the tests. Build it from the repository's root:
#   docker build -f cluster/Dockerfile -t distkern .
# For GPU workers add --build-arg EXTRAS=cluster,s3,cuda12 and a BASE with Python and the CUDA 12 libraries.
ARG BASE=python:3.13-slim
FROM ${BASE}
ARG EXTRAS=cluster,s3

WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY distkern distkern
RUN pip install --no-cache-dir ".[${EXTRAS}]" && useradd --create-home --uid 1000 distkern

# Dask's default makes malloc return memory at once, which slows NumPy's temporaries fivefold.
ENV MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_ARENA_MAX=1
USER 1000
WORKDIR /home/distkern
CMD ["distkern", "--help"]
