# Built with doorward's source as its context. In the container: `doorward run -- claude`.
FROM rust:1.95-bookworm AS build
COPY Cargo.toml Cargo.lock /source/
COPY .cargo /source/.cargo
COPY crates /source/crates
COPY packaging /source/packaging
RUN cargo install --locked --path /source/crates/doorward --root /built

FROM node:22-bookworm
COPY --from=build /built/bin/doorward /usr/local/bin/
RUN npm install --global @anthropic-ai/claude-code
