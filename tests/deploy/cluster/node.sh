#!/usr/bin/env bash
# node.sh WORK LOGS COMMAND...: starts a one-node cluster, and runs the command. run.sh makes this the first
# process of new namespaces, so that the cluster has no route out, and all of it ends with the command.
set -euo pipefail
work=$1 logs=$2
shift 2
if [[ $$ != 1 || -n $(ip route) ]]; then
    echo "error: this would change the machine itself; run \`make test-cluster\`" >&2
    exit 2
fi
trap 'exit 130' INT TERM
node=10.88.0.1
ip link set lo up
hostname node

mount -t tmpfs tmpfs /run
mkdir "$work"/{lib,sysctl,tmp}
mount --bind "$work/lib" /var/lib
mount --bind "$logs" /var/log
mount --make-rshared /
export TMPDIR=$work/tmp

# The kubelet rewrites these for the whole machine, so it gets copies.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    cat "/proc/sys/$setting" >"$work/sysctl/${setting##*/}"
    mount --bind "$work/sysctl/${setting##*/}" "/proc/sys/$setting"
done

# Mounted again, each hierarchy starts at this namespace's own cgroup.
umount --recursive /sys/fs/cgroup
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
    [[ -n $controllers ]] || continue
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
done </proc/self/cgroup

ip link add cni0 type bridge
ip address add $node/16 dev cni0
ip link set cni0 up
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables

cd /var/lib
mkdir -p cni.d pki/etcd volumes
cat >cni.d/bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.88.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/var/lib/cni.d"}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /var/lib/pki/ca.crt}}
cgroupDriver: cgroupfs
clusterDNS: [$node]
clusterDomain: cluster.local
resolvConf: ""
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 20000
syncFrequency: 10s
volumePluginDir: /var/lib/plugins
# No image could be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 1Gi}
END
cat >Corefile <<END
cluster.local:53 {
    bind $node
    kubernetes cluster.local {
        kubeconfig /var/lib/super-admin.conf kubernetes-super-admin@kubernetes
    }
}
END
cat >kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $node}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short)
certificatesDir: /var/lib/pki
encryptionAlgorithm: ECDSA-P256
END
kubeadm init phase certs all --config kubeadm.yaml &>"$logs/kubeadm.log"
kubeadm init phase kubeconfig all --config kubeadm.yaml --kubeconfig-dir /var/lib &>>"$logs/kubeadm.log"
export KUBECONFIG=/var/lib/super-admin.conf KUBECACHEDIR=/var/lib/kubectl

start() { "$@" &>"$logs/$1.log" & }
until_true() {
    for _ in {1..300}; do "$@" &>/dev/null && return; sleep 1; done
    echo "error: the cluster did not start: $*" >&2
    exit 1
}

start containerd --config containerd.toml
start etcd --data-dir /run/etcd
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $node \
    --service-cluster-ip-range 10.96.0.0/16 --authorization-mode Node,RBAC --client-ca-file pki/ca.crt \
    --tls-cert-file pki/apiserver.crt --tls-private-key-file pki/apiserver.key \
    --kubelet-client-certificate pki/apiserver-kubelet-client.crt --kubelet-client-key pki/apiserver-kubelet-client.key \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc \
    --feature-gates SizeBasedListCostEstimate=false \
    --service-account-key-file pki/sa.pub --service-account-signing-key-file pki/sa.key
until_true kubectl get --raw /readyz
kubectl create clusterrolebinding kubelet-client --clusterrole system:kubelet-api-admin \
    --user kube-apiserver-kubelet-client >/dev/null
start kube-controller-manager --kubeconfig controller-manager.conf --use-service-account-credentials \
    --root-ca-file pki/ca.crt --leader-elect=false --secure-port 0 --flex-volume-plugin-dir /var/lib/plugins \
    --node-monitor-grace-period 10m
start kube-scheduler --kubeconfig scheduler.conf --leader-elect=false --secure-port 0
start kubelet --kubeconfig kubelet.conf --config kubelet.yaml --node-ip $node
start kube-proxy --kubeconfig $KUBECONFIG --proxy-mode iptables --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
start coredns -conf Corefile
until_true kubectl wait --for condition=Ready node/node

# There is no provisioner, so the claims find these.
for number in {1..24}; do
    mkdir -m 777 "volumes/$number"
    cat <<END
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: volume-$number}
spec: {capacity: {storage: 20Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /var/lib/volumes/$number}}
END
done | kubectl create --filename - >/dev/null

cd - >/dev/null
echo "The node is ready, after $SECONDS seconds."
"$@" &
wait $!
