# From the top of the repository: docker build --file deploy/Dockerfile --tag throng .

FROM rust:1.100-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package throng \
    && cp target/release/throng /throng

FROM debian:trixie-slim
# curl is for health checks. Debian drops superseded versions, so a pin would stop the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 7470 --group 7470 /var/lib/throng
COPY --from=build /throng /usr/local/bin/throng

# This address is not loopback, so the server starts only with THRONG_API_KEY or THRONG_KEYS_FILE.
ENV THRONG_LISTEN=0.0.0.0:7470
ENV THRONG_STORE=/var/lib/throng/data
USER 7470:7470
WORKDIR /var/lib/throng
VOLUME /var/lib/throng
EXPOSE 7470
ENTRYPOINT ["throng"]
CMD ["serve"]
