# Builds the image for a CPU, an NVIDIA GPU or an AMD GPU. Run these from the repository's root:
#
#   docker build -f deploy/docker/Dockerfile -t hotrow:0.1.0-cpu .
#   docker build -f deploy/docker/Dockerfile -t hotrow:0.1.0-cuda --build-arg VARIANT=cuda .
#   docker build -f deploy/docker/Dockerfile -t hotrow:0.1.0-rocm --build-arg VARIANT=rocm .

ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
ARG VARIANT=cpu
WORKDIR /src
COPY scripts/lib/setup.sh scripts/lib/
COPY deploy/docker/steps deploy/docker/
RUN deploy/docker/steps toolchain "$VARIANT"
COPY . .
RUN --mount=type=cache,target=/root/.cache/ccache deploy/docker/steps package "$VARIANT"

FROM ${BASE}
RUN --mount=type=bind,from=build,source=/out,target=/mnt /mnt/steps install

LABEL org.opencontainers.image.title=hotrow \
      org.opencontainers.image.description="Embedding lookups and scores over gRPC" \
      org.opencontainers.image.licenses=Apache-2.0
# NVIDIA's container runtime mounts the driver, which is all that the CUDA plug-in needs.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# The user is numeric so that Kubernetes can verify that it is not root.
USER 65532:65532
EXPOSE 50051 9464
ENTRYPOINT ["hotrow"]
CMD ["serve", "--config=/models/hotrow.yaml", "--listen=0.0.0.0:50051", "--metrics-listen=0.0.0.0:9464"]
