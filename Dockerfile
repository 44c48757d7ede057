FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path crates/tidegate-cli --root /out

FROM debian:bookworm-slim
# The roots by which HTTPS upstreams are verified.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/bin/tidegate /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/tidegate/
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["tidegate"]
CMD ["--help"]
