# From the repository's root:
#   docker build -f docker/Dockerfile -t opwire:cpu .
#   docker build -f docker/Dockerfile -t opwire:cuda --target cuda .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY . .
# `check` tests every op and dtype, with the packages that the image will have.
RUN python3 -m venv /opt/build \
    && /opt/build/bin/pip install --no-deps --requirement docker/pins/build.txt \
    && /opt/build/bin/pip wheel --no-deps --no-build-isolation --wheel-dir /wheel . \
    && python3 -m venv /opt/opwire \
    && /opt/opwire/bin/pip install --no-deps --requirement docker/pins/cpu.txt /wheel/*.whl \
    && /opt/opwire/bin/pip check \
    && /opt/opwire/bin/opwire check --full

# The wheels bring the CUDA runtime and NVRTC, and the host's container toolkit the driver.
FROM build AS build-cuda
ARG CUDA_EXTRA=cuda12
RUN /opt/opwire/bin/pip install --no-deps --requirement "docker/pins/${CUDA_EXTRA}.txt" \
    && /opt/opwire/bin/pip check

FROM ${BASE} AS runtime
COPY docker/opwire.sh /usr/local/bin/opwire
ENV OPWIRE_HOST=0.0.0.0 OPWIRE_PORT=8000 PYTHONDONTWRITEBYTECODE=1
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python3", "-I", "-c", \
    "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['OPWIRE_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["opwire"]
CMD ["serve"]

FROM runtime AS cuda
COPY --from=build-cuda /opt/opwire /opt/opwire
# With no GPU it refuses to start, and does not quietly serve from the CPU.
ENV OPWIRE_DEVICE=cuda
# NVIDIA's container toolkit reads these two. `--gpus` and Kubernetes narrow the first.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 PATH=/usr/local/nvidia/bin:$PATH

FROM runtime AS cpu
COPY --from=build /opt/opwire /opt/opwire
