# docker buildx build --platform linux/amd64,linux/arm64 --tag ctrlmesh .
#
# Every command runs on the build platform, so neither architecture needs emulation.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=scratch

# The C library and iptables, from the same Debian release that the binaries are linked against.
FROM --platform=$BUILDPLATFORM ${BUILD_IMAGE} AS system
ARG TARGETARCH
COPY packaging/system-files.sh /
RUN --mount=type=cache,id=ctrlmesh-apt-${TARGETARCH},target=/cache,sharing=locked \
    bash /system-files.sh "$TARGETARCH" /cache /out

FROM --platform=$BUILDPLATFORM ${BUILD_IMAGE} AS build
ARG TARGETARCH
COPY packaging/cross-toolchain.sh /
RUN bash /cross-toolchain.sh "$TARGETARCH"
WORKDIR /src
COPY . .
ARG PROFILE=release
ARG CARGO_FLAGS=
# `cargo xtask image` can point these at what the machine has already downloaded and compiled.
ARG CRATES_DIR=/cache/crates
ARG TARGET_DIR=/cache/target
RUN --mount=type=cache,id=ctrlmesh-cargo-${TARGETARCH},target=/cache,sharing=locked \
    CARGO_HOME="$CRATES_DIR" CARGO_TARGET_DIR="$TARGET_DIR" \
    bash packaging/binaries.sh "$TARGETARCH" "$PROFILE" /out $CARGO_FLAGS

# `--target binaries --output DIR` gives the four programs alone.
FROM scratch AS binaries
COPY --from=build /out /

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title=ctrlmesh \
      org.opencontainers.image.description="Shards, canaries and guards Kubernetes operators" \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=system /out /
COPY --from=build /out /usr/local/bin
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin
# The agent's uid. Only ctrlmesh-init and the node agent are ever run as root.
USER 1359:1359
CMD ["ctrlmesh", "--help"]
