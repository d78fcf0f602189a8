# From the repository's root: docker build -f deploy/Dockerfile --target cpu -t pairloom:cpu .
# The other targets are cuda and tpu. For tpu, add --build-arg PYTHON=3.13: torch_xla has no build for 3.14.

ARG PYTHON=3.14
FROM python:${PYTHON}-slim AS system
# KubeRay's probes use wget, and torch.compile and the build of pycld2 a C++ compiler. tini reaps the processes that jobs leave behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ tini wget \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 pairloom \
    && install -d -o pairloom -g pairloom /data /var/lib/pairloom
ENV VIRTUAL_ENV=/opt/pairloom PATH=/opt/pairloom/bin:$PATH

FROM system AS locked
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
RUN python -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir 'uv>=0.14,<0.15' && /opt/uv/bin/uv venv --python /usr/local/bin/python /opt/pairloom
ENV PATH=$PATH:/opt/uv/bin
WORKDIR /source
COPY . .
RUN uv export --quiet --frozen --no-dev --no-hashes --no-emit-project --no-annotate \
    --extra dask --extra gcs --extra postgres --extra s3 --output-file cuda.txt
RUN grep -Ev '^(nvidia-|cuda-|triton=)' cuda.txt > cpu.txt

# RayJob submits through Ray's dashboard, which is in ray[default].
FROM locked AS cpu-packages
RUN uv pip install --torch-backend cpu --requirements cpu.txt 'ray[default]' .

FROM locked AS cuda-packages
RUN uv pip install --requirements cuda.txt 'ray[default]' .

FROM locked AS tpu-packages
RUN uv pip install --torch-backend cpu --requirements cpu.txt 'ray[default]' 'torch-xla[tpu]' '.[xla]'

FROM system AS runtime
USER 1000:1000
WORKDIR /data
ENV PAIRLOOM_HOME=/var/lib/pairloom/home HF_HOME=/data/.huggingface \
    HF_HUB_DISABLE_TELEMETRY=1 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
# Ray asks the cloud's metadata service about the machine unless this file exists.
RUN echo '{}' > /home/pairloom/ray_bootstrap_config.yaml
ENTRYPOINT ["tini", "--"]
CMD ["pairloom", "--help"]

FROM runtime AS cuda
COPY --from=cuda-packages /opt/pairloom /opt/pairloom
# Where some clusters mount the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS tpu
COPY --from=tpu-packages /opt/pairloom /opt/pairloom
ENV PJRT_DEVICE=TPU

FROM runtime AS cpu
COPY --from=cpu-packages /opt/pairloom /opt/pairloom
