# cozymigrate with a shell and kubectl, for script migrations. IMAGE is the plain image:
#   docker build --build-arg IMAGE=cozymigrate -t cozymigrate-shell images/cozymigrate-shell
ARG IMAGE=cozymigrate
FROM $IMAGE AS plain

FROM alpine:3.22
RUN apk add --no-cache bash ca-certificates jq kubectl
COPY --from=plain /usr/local/bin/cozymigrate /usr/local/bin/
# kubectl keeps its cache under HOME, and only /tmp is writable in the pod.
ENV HOME=/tmp
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/cozymigrate"]
CMD ["up"]
