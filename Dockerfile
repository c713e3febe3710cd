ARG BASE=python:3.11-slim

FROM $BASE AS build
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/factbus \
    && /opt/factbus/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[postgres,nats,agents,archive]'

FROM $BASE
COPY --from=build /opt/factbus /opt/factbus
COPY deploy/healthcheck.py /opt/factbus/
RUN useradd --system --uid 10001 factbus && install --directory --owner factbus --mode 700 /data
ENV PATH=/opt/factbus/bin:$PATH FACTBUS_DATA=/data FACTBUS_LISTEN=0.0.0.0:4318 FACTBUS_GRPC_LISTEN=0.0.0.0:4317
USER factbus
VOLUME /data
EXPOSE 4317 4318
HEALTHCHECK --start-period=1m CMD ["python", "/opt/factbus/healthcheck.py"]
ENTRYPOINT ["factbus"]
CMD ["serve"]
