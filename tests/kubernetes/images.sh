#!/usr/bin/env bash
# Builds every image of the live tier into the OCI layout $K8S_DIR/images, with buildah and no registry.
# Layers are kept, so only the first run takes long.
set -euo pipefail
cd "$(dirname "$0")/../.."
: "${K8S_DIR:?}" "${KUBERAY_VERSION:?}" "${LATEST_RELEASE:?}"

context=$(mktemp -d)
trap 'rm -r "$context"' EXIT

buildah() { command buildah --root "$K8S_DIR/buildah" --runroot "$K8S_DIR/buildah-run" "$@"; }

build() {
  # Unless it is given these limits, buildah raises them, which not every machine allows.
  buildah build --layers --isolation chroot --pull-never --format docker \
    --ulimit "nofile=$(ulimit -Hn)" --ulimit nproc=8192 "$@"
}

# Stands in for python:3.11-slim-bookworm: the same Debian with Debian's Python 3.11. It trusts what this machine trusts.
build_base() {
  local files=$K8S_DIR/base
  [ -x "$files/usr/bin/python" ] || debootstrap --variant=minbase \
    --include=ca-certificates,python3,python3-dev,python3-pip,python-is-python3 bookworm "$files"
  rm -f "$files"/usr/lib/python3.11/EXTERNALLY-MANAGED "$files"/var/cache/apt/archives/*.deb
  cp /etc/ssl/certs/ca-certificates.crt "$files/etc/ssl/trusted.crt"
  build --tag localhost/base --file - "$files" <<EOF
FROM scratch
COPY . /
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin SSL_CERT_FILE=/etc/ssl/trusted.crt PIP_CERT=/etc/ssl/trusted.crt
EOF
}

build_drystream() {
  local ours=(--file cluster/Dockerfile --ignorefile cluster/Dockerfile.dockerignore --build-arg DEVICE=cpu)
  build "${ours[@]}" --from localhost/base --target dependencies --tag localhost/dependencies .
  build "${ours[@]}" --from localhost/base --tag localhost/drystream:now .
}

# Its source, on today's dependencies.
build_latest_release() {
  git archive --prefix release/ "$LATEST_RELEASE" | tar -x -C "$context"
  build --tag localhost/drystream:before --file - "$context/release" <<EOF
FROM localhost/dependencies
COPY . /release
RUN uv pip install --system --no-cache --compile-bytecode --no-deps /release && useradd --create-home --uid 1000 drystream
USER 1000
WORKDIR /home/drystream
EOF
}

build_operator() {
  local folder=$K8S_DIR/kuberay-$KUBERAY_VERSION
  [ -x "$folder/ray-operator" ] || CGO_ENABLED=0 GOBIN=$folder \
    go install "github.com/ray-project/kuberay/ray-operator@$KUBERAY_VERSION"
  build --tag "localhost/kuberay:$KUBERAY_VERSION" --file - "$folder" <<EOF
FROM scratch
COPY ray-operator /
ENTRYPOINT ["/ray-operator"]
EOF
}

build_redis() {
  build --tag localhost/redis:7 --file - "$context" <<EOF
FROM localhost/base
RUN apt-get update && apt-get install -y --no-install-recommends redis-server
EOF
}

build_pause() {
  build --tag localhost/pause:1 --file - "$K8S_DIR/root/usr/bin" <<EOF
FROM scratch
COPY catatonit /pause
ENTRYPOINT ["/pause", "-P"]
EOF
}

# A push to an OCI layout spends minutes compressing each large layer, unless the layout has that layer already.
export_dependencies() {
  local layers=$K8S_DIR/images/blobs/sha256 stamp
  stamp=$K8S_DIR/images/dependencies-$(buildah images --quiet localhost/dependencies)
  [ ! -e "$stamp" ] || return 0
  rm -rf "$K8S_DIR/images"
  mkdir -p "$layers"
  buildah push --quiet --disable-compression localhost/dependencies "dir:$layers"
  rm "$layers/manifest.json" "$layers/version"
  touch "$stamp"
}

buildah inspect --type image localhost/base >/dev/null 2>&1 || build_base
build_drystream
build_latest_release
build_operator
build_redis
build_pause
export_dependencies
for image in drystream:now drystream:before "kuberay:$KUBERAY_VERSION" redis:7 pause:1; do
  buildah push --quiet "localhost/$image" "oci:$K8S_DIR/images:localhost/$image"
done
