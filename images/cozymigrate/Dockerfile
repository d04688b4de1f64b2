# The image of `make image`, for those who build with Docker. From the repository's root:
#   docker build -f images/cozymigrate/Dockerfile --build-arg VERSION=0.2.0 -t cozymigrate .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -buildvcs=false \
    -tags yq_nohcl,yq_noini,yq_nolua,yq_notoml \
    -ldflags "-s -w -X github.com/cozystack/cozymigrate/internal/build.version=$VERSION" -o /cozymigrate .

FROM scratch
COPY images/cozymigrate/rootfs/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /cozymigrate /usr/local/bin/
ARG VERSION=dev
LABEL org.opencontainers.image.title="cozymigrate" \
      org.opencontainers.image.source="https://github.com/cozystack/cozymigrate" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="$VERSION"
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/cozymigrate"]
CMD ["up"]
