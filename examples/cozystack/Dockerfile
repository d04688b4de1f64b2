# Cozystack's migrations image, with cozymigrate as its runner. The scripts and their tools stay where they are.
#   docker build --build-arg UPSTREAM=<the release's migrations image> -t platform-migrations examples/cozystack
ARG UPSTREAM
# The image of `make image`, or of images/cozymigrate/Dockerfile.
ARG COZYMIGRATE=cozymigrate

FROM $COZYMIGRATE AS cozymigrate

FROM $UPSTREAM
COPY --from=cozymigrate /usr/local/bin/cozymigrate /usr/local/bin/
# Cozystack's own Job passes no arguments, and gives the namespace and the target in the environment.
ENTRYPOINT ["cozymigrate", "up", "--builtin=cozystack", "--migrations=/migrations"]
