# From the project's root, with VERSION set to the version in pyproject.toml:
#   docker build -f cluster/Dockerfile -t drystream:$VERSION-gpu .
#   docker build -f cluster/Dockerfile -t drystream:$VERSION-cpu --build-arg DEVICE=cpu .
# The wheels bring CUDA's libraries and compiler, and the node brings the driver.
FROM python:3.11-slim-bookworm AS dependencies
ARG DEVICE=gpu

# Triton and vLLM on CPU compile at run time. KubeRay's probes use wget, and the cluster launcher ssh and rsync.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libnuma1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt cpu-overrides.txt /source/
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode --constraints /source/constraints.txt \
       $([ "$DEVICE" = cpu ] && echo --overrides /source/cpu-overrides.txt) \
       --requirements /source/pyproject.toml --extra "$DEVICE"

# FlashInfer and DeepGEMM compile at run time too, and look for a toolkit in this folder.
COPY cluster/link-cuda-toolkit /source/
RUN [ "$DEVICE" = cpu ] || bash /source/link-cuda-toolkit /usr/local/cuda

# The source comes last, so that after a change to it a node pulls a few megabytes.
FROM dependencies
COPY README.md /source/
COPY deployments /source/deployments
RUN uv pip install --system --no-cache --compile-bytecode --no-deps /source

# A few kernels insist on ~/.cache.
RUN useradd --create-home --uid 1000 drystream \
    && install -d -o drystream /cache \
    && ln -s /cache /home/drystream/.cache
USER 1000
WORKDIR /home/drystream

# Serve's proxy and controller take these from the node that they run on.
# Begin: written by scripts/generate.
ENV RAY_SERVE_USE_GRPC_BY_DEFAULT=1 \
    RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD=0 \
    RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP=0 \
    RAY_SERVE_METRICS_EXPORT_INTERVAL_MS=1000 \
    RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH=268435456 \
    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=drystream.gateway.proxy:middlewares \
    RAY_SERVE_ENABLE_HA_PROXY=0 \
    RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS=1 \
    RAY_SERVE_PROXY_GC_THRESHOLD=20000 \
    RAY_USAGE_STATS_ENABLED=0
# End: written by scripts/generate.

# NVIDIA's container runtime puts the driver on the usual paths. GKE only mounts it at /usr/local/nvidia.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=$PATH:/usr/local/nvidia/bin:/usr/local/cuda/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/cuda/lib64

# Weights and every compiler's cache. DeepGEMM's is inside vLLM's.
ENV HF_HOME=/cache/huggingface \
    XDG_CACHE_HOME=/cache \
    CUDA_CACHE_PATH=/cache/cuda \
    CUTE_DSL_CACHE_DIR=/cache/cute \
    FLASH_ATTENTION_CUTE_DSL_CACHE_DIR=/cache/flash-attention \
    FLASHINFER_WORKSPACE_BASE=/cache/flashinfer \
    HUMMING_CACHE_DIR=/cache/humming \
    NUMBA_CACHE_DIR=/cache/numba \
    QUACK_CACHE_DIR=/cache/quack \
    TILELANG_CACHE_DIR=/cache/tilelang \
    TORCHINDUCTOR_CACHE_DIR=/cache/inductor \
    TRITON_CACHE_DIR=/cache/triton \
    TRTLLM_DG_CACHE_DIR=/cache/trtllm \
    TVM_FFI_CACHE_DIR=/cache/tvm-ffi \
    VLLM_CACHE_ROOT=/cache/vllm

EXPOSE 8000
CMD ["drystream", "serve", "--host", "0.0.0.0"]
