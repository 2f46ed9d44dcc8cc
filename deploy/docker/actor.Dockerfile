# The actor alone, without torch. From the repository's root:
#   docker build -f deploy/docker/actor.Dockerfile -t rollcast-actor:0.1.0 .
FROM python:3.11-slim AS build
RUN python -m venv /opt/rollcast
ENV PATH=/opt/rollcast/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY constraints.txt ./
COPY proto proto
COPY common common
COPY actor actor
COPY learner learner
# Env families, such as "atari,mujoco".
ARG EXTRAS=""
# Flatland needs numpy 1, so with it pip chooses the version.
RUN case "$EXTRAS" in *flatland*) sed -i '/^numpy==/d' constraints.txt ;; esac
RUN pip install --constraint constraints.txt "./actor[s3${EXTRAS:+,$EXTRAS}]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home rollcast
COPY --from=build /opt/rollcast /opt/rollcast
ENV PATH=/opt/rollcast/bin:$PATH PYTHONUNBUFFERED=1
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 10001
WORKDIR /home/rollcast
ENTRYPOINT ["actor"]
