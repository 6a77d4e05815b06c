FROM python:3.14-slim AS build
RUN pip install --no-cache-dir uv==0.14.1
ENV UV_PROJECT_ENVIRONMENT=/opt/paperwake UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --no-install-project
COPY . .
RUN uv sync --locked --no-dev --no-editable
# The encoder is part of the image, so that replicas embed alike and none needs the internet.
RUN HF_HOME=/opt/encoder /opt/paperwake/bin/python -c \
    "from paperwake.classifier.model_download import download_encoder; download_encoder()" \
    && chmod -R a+rX /opt/encoder

FROM python:3.14-slim
RUN useradd --uid 10001 --home-dir /tmp --no-create-home paperwake
COPY --from=build /opt /opt
# Only /tmp need be writable. Numba compiles for the processor at hand, and fails without a cache.
ENV PATH=/opt/paperwake/bin:$PATH \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/numba \
    HF_HOME=/opt/encoder \
    HF_HUB_OFFLINE=1 \
    PAPERWAKE_HOST=0.0.0.0 \
    PAPERWAKE_OPS_PORT=9100
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["paperwake"]
