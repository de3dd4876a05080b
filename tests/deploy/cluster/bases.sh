#!/usr/bin/env bash
# Makes the images that a cluster would pull from a registry: a Python base, Prometheus, and the pods' sandbox.
set -euo pipefail
tools=$1
scratch="$(mktemp -d)"
trap 'rm -rf --one-file-system "$scratch"' EXIT

missing() { ! buildah inspect --type image "localhost/$1" >/dev/null 2>&1; }

# image NAME FROM SOURCE DESTINATION [SETTING...]
image() {
    local container
    container="$(buildah from --pull-never "$2")"
    buildah copy --quiet "$container" "$3" "$4"
    buildah config "${@:5}" "$container"
    buildah commit --quiet --rm "$container" "localhost/$1" >/dev/null
}

if missing base; then
    unshare --mount debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
        bookworm "$scratch/base" >"$scratch/log" || { tail "$scratch/log" >&2; exit 1; }
    rm "$scratch"/base/var/cache/apt/archives/*.deb
    # The build trusts what this machine trusts, as an institution's own base image would.
    bundle=/etc/ssl/certs/ca-certificates.crt
    cp "$bundle" "$scratch/base$bundle"
    image base scratch "$scratch/base" / --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
        --env "SSL_CERT_FILE=$bundle" --env "PIP_CERT=$bundle"
fi

if missing prometheus:test; then
    image prometheus:test localhost/base "$tools/prometheus" /usr/local/bin/ --entrypoint '["prometheus"]'
fi

if missing pause; then
    cc -static -x c -o "$scratch/pause" - <<<$'#include <unistd.h>\nint main(void) { for (;;) pause(); }'
    image pause scratch "$scratch/pause" /pause --entrypoint '["/pause"]' --user 65535
fi
