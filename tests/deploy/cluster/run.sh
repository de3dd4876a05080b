#!/usr/bin/env bash
# `make test-cluster`: builds the images, then runs the test beside a one-node cluster that cannot reach the host.
# Arguments replace the test's command. The images are kept in .tools/cluster/ for the next run.
set -euo pipefail
cd "$(dirname "$0")/../../.."
here=tests/deploy/cluster
kept=$PWD/.tools/cluster

refuse() { echo "error: $*" >&2; exit 2; }
[[ $EUID == 0 ]] || refuse "the test cluster needs root"
[[ -d /sys/fs/cgroup/memory ]] || refuse "the test cluster needs a machine with cgroup v1; elsewhere, use \`make up\`"

packages=(buildah conntrack containerd containernetworking-plugins debootstrap iproute2 iptables runc)
[[ -x /usr/lib/cni/bridge ]] && command -v buildah conntrack containerd debootstrap ip iptables runc | wc -l | grep -qx 7 ||
    refuse "programs are missing: apt-get install --no-install-recommends ${packages[*]}"
deploy/tools.sh cluster

mkdir -p "$kept/tmp"
exec {lock}>"$kept/lock"
flock --nonblock "$lock" || refuse "another test cluster is running from this checkout"
printf '[storage]\ndriver = "overlay"\ngraphroot = "%s"\nrunroot = "%s"\n' "$kept/store" "$kept/run" >"$kept/storage.conf"
export CONTAINERS_STORAGE_CONF=$kept/storage.conf BUILDAH_ISOLATION=chroot
export PATH=$PWD/.tools/bin:$PWD/.venv/bin:$PATH PYTHONPATH=$PWD

# The only steps with a network. buildah's mounts end with their namespace.
TMPDIR=$kept/tmp unshare --mount "$here/bases.sh" .tools/bin
TMPDIR=$kept/tmp unshare --mount python "$here/build.py" "$kept/tag"
echo "The images took $SECONDS seconds."

groups=()
clean() {
    for group in "${groups[@]}"; do
        # A cgroup is busy until the kernel has reaped its processes.
        for _ in {1..50}; do find "$group" -depth -type d -delete 2>/dev/null && break; sleep 0.2; done
    done
    rm -rf --one-file-system "$kept/node"
}
trap clean EXIT
rm -rf --one-file-system "$kept/node" "$kept/logs"
mkdir -p "$kept/node" "$kept/logs"
while IFS=: read -r _ controllers path; do
    hierarchy=${controllers#name=}
    parent=/sys/fs/cgroup/${hierarchy:-unified}$path
    [[ -d $parent ]] || continue
    group=${parent%/}/reticent-test-$$
    mkdir "$group"
    groups+=("$group")
    if [[ $controllers == cpuset ]]; then
        for file in cpuset.cpus cpuset.mems; do cat "$parent/$file" >"$group/$file"; done
    elif [[ -e $group/cpu.shares ]]; then
        # On a busy machine, the whole cluster would otherwise get the time of one process.
        echo 4096 >"$group/cpu.shares"
    fi
done </proc/self/cgroup

(($#)) || set -- pytest --timeout 3000 --capture no --maxfail 2 --verbose --durations 0 "$here/on_a_kubelet.py"
export RETICENT_TEST_TAG=$(<"$kept/tag") HF_HUB_CACHE=$kept/node/hub HF_HUB_OFFLINE=1
(
    for group in "${groups[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
    exec unshare --net --mount --cgroup --uts --ipc --pid --fork --mount-proc --kill-child \
        "$here/node.sh" "$kept/node" "$kept/logs" "$@"
) || { echo "The test failed. The cluster's logs are in $kept/logs." >&2; exit 1; }
echo "make test-cluster took $SECONDS seconds."
