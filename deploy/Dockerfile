# One image for the web server, the daemon and the code location. Build it from the project's root.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends default-jre-headless git openssh-client procps \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/nightbench/source
RUN pip install --no-cache-dir --constraint /opt/nightbench/source/constraints.txt \
    "/opt/nightbench/source[postgres]"

ENV DAGSTER_HOME=/opt/nightbench/dagster \
    DAGSTER_DISABLE_TELEMETRY=1 \
    NIGHTBENCH_HOME=/var/lib/nightbench

# The project is mounted from the host under another owner, which git would refuse to read.
RUN useradd --create-home nightbench \
    && install -d -o nightbench "$DAGSTER_HOME" "$DAGSTER_HOME/storage" "$NIGHTBENCH_HOME" \
    && git config --system safe.directory /project
COPY deploy/dagster.yaml /opt/nightbench/dagster/

USER nightbench
WORKDIR /opt/nightbench/dagster
