# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t afed:cpu .
#   docker build -f docker/Dockerfile --target cuda -t afed:cuda .
# The default CUDA wheel needs driver 580 or later and a GPU of sm_75 or later. For an older one, choose another wheel:
#   --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cu126

FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
# Some of torch's operators would compile a kernel at run time, and this image has no C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
RUN useradd --create-home --uid 1000 afed && install -d -o afed -g afed /home/afed/runs
WORKDIR /home/afed
ENTRYPOINT ["afed"]
CMD ["fit", "--config", "adult"]

FROM base AS wheel
COPY pyproject.toml README.md /source/
COPY afed_lightning /source/afed_lightning
COPY callbacks /source/callbacks
COPY configs /source/configs
RUN pip wheel --no-deps --wheel-dir /wheels /source

# PyTorch's default Linux wheels carry the CUDA libraries, so the host needs only a driver and `--gpus all`.
FROM base AS cuda
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ARG TORCH_INDEX=https://pypi.org/simple
RUN pip install --index-url "$TORCH_INDEX" torch==2.14.1 torchvision==0.29.1
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install "$(echo /wheels/afed_lightning-*.whl)[backbone,export,privacy,sites]"
USER 1000

FROM base AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --index-url "$TORCH_INDEX" torch==2.14.1 torchvision==0.29.1
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install "$(echo /wheels/afed_lightning-*.whl)[backbone,export,privacy,sites]"
USER 1000
