# From the root of the repository: docker build -f deploy/Dockerfile -t doorward .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --package doorward

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 -m 700 /var/lib/doorward
COPY --from=build /source/target/dist/doorward /usr/bin/doorward
USER 65532:65532
ENV DOORWARD_HOME=/var/lib/doorward
VOLUME /var/lib/doorward
EXPOSE 1080 3128 9090
ENTRYPOINT ["doorward"]
CMD ["serve", "--socks", "0.0.0.0:1080", "--http", "0.0.0.0:3128", "--api", "0.0.0.0:9090"]
