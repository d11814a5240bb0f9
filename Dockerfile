FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin tidemark

FROM debian:bookworm-slim
# The user's id and the directories are those of the apache/kafka image, so its mounts fit.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --no-create-home --shell /usr/sbin/nologin tidemark \
    && install -d -o tidemark -g root -m 775 /var/lib/kafka/data /etc/kafka/secrets \
    && echo log.dirs=/var/lib/kafka/data > /etc/kafka/server.properties
COPY --from=build /source/target/release/tidemark /usr/local/bin/tidemark
USER 1000
VOLUME /var/lib/kafka/data
EXPOSE 9092
ENTRYPOINT ["tidemark"]
CMD ["server", "/etc/kafka/server.properties"]
