# From the repository's root:
#   docker build -f deploy/docker/learner.Dockerfile -t rollcast-learner:0.1.0 .
#
# torch's Linux wheels bring their own CUDA libraries, and the container runtime lends the driver,
# so a CUDA base image would only hold them twice. Without a GPU, the image trains on the CPU.
FROM python:3.11-slim AS build
RUN python -m venv /opt/rollcast
ENV PATH=/opt/rollcast/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
# Gigabytes that rarely change, so they come before the source.
COPY constraints.txt ./
RUN pip install --constraint constraints.txt torch
COPY pyproject.toml README.md ./
COPY proto proto
COPY common common
COPY actor actor
COPY learner learner
# Such as "wandb,minari", for a tracker and for demonstrations.
ARG EXTRAS=""
RUN pip install --constraint constraints.txt ".[s3${EXTRAS:+,$EXTRAS}]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home rollcast && install -d -o rollcast -g rollcast /runs
COPY --from=build /opt/rollcast /opt/rollcast
ENV PATH=/opt/rollcast/bin:$PATH PYTHONUNBUFFERED=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Some clusters mount the driver here, and leave it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 10001
WORKDIR /home/rollcast
EXPOSE 50051 9464
ENTRYPOINT ["learner"]
