#!/usr/bin/env bash
# Fetches the programs that the tests run into .tools/bin. It needs no root, and changes nothing else.
#   tools.sh           helm, kubectl, kube-apiserver, etcd, prometheus, promtool and llama-server
#   tools.sh cluster   also the rest of a Kubernetes node
set -euo pipefail
tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"

# Later kubelets refuse cgroup v1.
kubernetes=1.34.3
packages=("kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" kubernetes-helm=4.2.0 etcd=3.4.16 "llama.cpp=9222=cpu*")
if [[ ${1:-} == cluster ]]; then
    packages+=("kubernetes-node=$kubernetes" coredns=1.8.4)
fi

for needed in micromamba apt-get dpkg-deb; do
    if ! command -v "$needed" >/dev/null; then
        echo "error: $needed is missing. Install it, or put helm, kubectl, kube-apiserver, etcd," \
            "prometheus, promtool and llama-server on PATH yourself." >&2
        exit 2
    fi
done

action=create
[[ -d $tools/conda-meta ]] && action=install
micromamba "$action" --quiet --yes --prefix "$tools" --override-channels --channel conda-forge "${packages[@]}"

# conda-forge has no promtool. Debian's package is unpacked, not installed, so that it starts no service.
if [[ ! -x $tools/bin/promtool ]]; then
    scratch="$(mktemp -d)"
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    mkdir -p lists/partial
    apt=(apt-get -qq -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch" -o APT::Sandbox::User="$(id -un)")
    # A third party's source may fail; the download says so if Debian's did.
    "${apt[@]}" update 2>update.log || true
    "${apt[@]}" download prometheus || { cat update.log >&2; exit 1; }
    # After Debian 12, promtool has a package of its own.
    "${apt[@]}" download promtool 2>/dev/null || true
    for package in ./*.deb; do dpkg-deb --extract "$package" unpacked; done
    install unpacked/usr/bin/{prometheus,promtool} "$tools/bin/"
fi
