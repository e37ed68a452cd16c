# From the project's root:
#   docker build -f deploy/Dockerfile --target train -t mmr-train:0.2.0 .
#   docker build -f deploy/Dockerfile --target serve -t mmr-serve:0.2.0 .
FROM python:3.15-slim AS base
ENV PYTHONUNBUFFERED=1 DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
RUN useradd --uid 10001 --create-home mmr
WORKDIR /app
COPY pyproject.toml README.md constraints.txt requirements-inference.txt ./
COPY mmr_dist mmr_dist

# Inference alone: no Prefect, Dask, Zarr or scikit-learn.
FROM base AS serve
RUN pip install --no-cache-dir --constraint constraints.txt --requirement requirements-inference.txt \
    && pip install --no-cache-dir --no-deps .
USER 10001
WORKDIR /home/mmr
ENTRYPOINT ["mmr"]
CMD ["--help"]

# The Prefect server, the Dask scheduler and workers, and the command.
FROM base AS train
RUN pip install --no-cache-dir --constraint constraints.txt .
COPY flows flows
ENV MMR_PROJECT=/app PREFECT_UI_STATIC_DIRECTORY=/home/mmr/.prefect/ui
USER 10001
WORKDIR /home/mmr
CMD ["mmr", "--help"]
