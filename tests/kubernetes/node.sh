#!/usr/bin/env bash
# A one-node Kubernetes with no Docker, for root on Debian with cgroup v1.
#
#   node.sh install | up | run COMMAND... | down
#
# The node has its own network, mount, PID and cgroup namespaces, and no route out. It must stay so, because its kubelet
# takes anonymous calls. It changes no setting of the machine. With K8S_FAMILY=IPv6, the cluster has no IPv4.
set -euo pipefail

SELF=$(realpath "$0")
FOLDER=${K8S_DIR:?}
STATE=$FOLDER/state
NAME=drystream-node
FAMILY=${K8S_FAMILY:-IPv4}
if [ "$FAMILY" = IPv6 ]; then
  ADDRESS=fd00:244::1 HOST=[fd00:244::1] PODS=fd00:244::/64 SERVICES=fd00:96::/112 API=fd00:96::1
else
  ADDRESS=10.244.0.1 HOST=10.244.0.1 PODS=10.244.0.0/24 SERVICES=10.96.0.0/24 API=10.96.0.1
fi
KUBE_ROUTER=v2.1.0 # It enforces the NetworkPolicy, in this version only on IPv4.
CGROUPS=$(awk '$3 ~ /^cgroup2?$/ {print $2}' /proc/mounts)
export PATH=$STATE/bin:$FOLDER/kube-router-$KUBE_ROUTER:$FOLDER/env/bin:$FOLDER/root/usr/bin:$FOLDER/root/usr/sbin:$PATH
export KUBECONFIG=$STATE/kubeconfig KUBECACHEDIR=$STATE/kubecache HELM_CACHE_HOME=$STATE/helm HELM_CONFIG_HOME=$STATE/helm

await() {
  for _ in $(seq 240); do
    "$@" >/dev/null 2>&1 && return
    sleep .5
  done
  echo "timed out: $*" >&2
  return 1
}

run() { exec nsenter --target "$(cat "$STATE/init.pid")" --mount --net --pid --uts --ipc --cgroup --wd="$PWD" "$@"; }

install() {
  command -v buildah debootstrap iptables-nft ip ipset | awk 'END {exit NR < 5}' ||
    { apt-get update -qq && apt-get install -qqy buildah debootstrap iptables iproute2 ipset; }
  [ -x "$FOLDER/kube-router-$KUBE_ROUTER/kube-router" ] || CGO_ENABLED=0 GOBIN=$FOLDER/kube-router-$KUBE_ROUTER \
    go install "github.com/cloudnativelabs/kube-router/v2/cmd/kube-router@$KUBE_ROUTER"
  [ -x "$FOLDER/env/bin/kubelet" ] || micromamba create --quiet --yes --prefix "$FOLDER/env" --channel conda-forge \
    kubernetes-{server,node,client}=1.34.3 kubernetes-helm=4.2 etcd coredns runc
  [ ! -x "$FOLDER/root/usr/bin/containerd" ] || return 0
  # Only unpacked, since installing containerd would start it.
  mkdir -p "$FOLDER/root"
  cd "$FOLDER/root"
  apt-get update -qq
  apt-get download -qq catatonit containernetworking-plugins prometheus containerd
  for package in *.deb; do dpkg --extract "$package" .; done
}

make_mounts() {
  mount -t tmpfs none /sys/fs/cgroup # From here on, only the node's own cgroups are visible.
  for controller in cpu cpuacct cpuset memory devices freezer blkio pids; do
    mkdir /sys/fs/cgroup/$controller
    mount -t cgroup -o $controller none /sys/fs/cgroup/$controller
  done
  for folder in /run /var/log /var/lib; do mount -t tmpfs none $folder; done
  # kubelet would write these settings of the whole machine. It gets private copies that read as it likes.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    copy=$(mktemp -p /run)
    echo "${setting#*=}" >"$copy"
    mount --bind "$copy" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
}

make_network() {
  for name in ip{,6}tables{,-save,-restore}; do ln -s "$(command -v xtables-nft-multi)" "bin/$name"; done
  # All are this namespace's own.
  sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0 \
    net.bridge.bridge-nf-call-ip{,6}tables=1
  ip link set lo up
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip address add "$ADDRESS/${PODS#*/}" dev cni0
  ip link set cni0 up
  ip route add $SERVICES dev cni0
}

make_credentials() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=kubernetes -keyout key.pem -out cert.pem \
    -addext "subjectAltName=IP:$ADDRESS,IP:$API,DNS:kubernetes.default,DNS:kubernetes.default.svc" 2>/dev/null
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >kubeconfig <<EOF
apiVersion: v1
kind: Config
current-context: node
contexts: [{name: node, context: {cluster: node, user: admin}}]
users: [{name: admin, user: {token: "$token"}}]
clusters: [{name: node, cluster: {server: "https://$HOST:6443", certificate-authority: $STATE/cert.pem}}]
EOF
  chmod 600 kubeconfig tokens.csv
}

write_configs() {
  cat >containerd.toml <<EOF
version = 2
root = "$FOLDER/containerd" # It outlives the node, so that an image is unpacked once.
disabled_plugins = [
  "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.devmapper",
]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true # No pod outranks the machine's other processes.
disable_apparmor = true
cni = {bin_dir = "$FOLDER/root/usr/lib/cni", conf_dir = "$STATE/cni"}
EOF
  cat >cni/10.conflist <<EOF
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$PODS", "routes": [{"dst": "$SERVICES"}]}
}]}
EOF
  cat >kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: "$ADDRESS"
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
enforceNodeAllocatable: []
protectKernelDefaults: true
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
evictionHard: {memory.available: "0%", nodefs.available: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
clusterDNS: ["$ADDRESS"]
clusterDomain: cluster.local
resolvConf: ""
EOF
  cat >Corefile <<EOF
cluster.local:53 {
  bind $ADDRESS
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG node
    pods insecure
  }
}
EOF
}

start() { "$@" >"log/$1.log" 2>&1 & }

# The first process of the new namespaces.
node() {
  hostname node
  cd "$STATE"
  mkdir log bin cni kubelet
  make_mounts
  make_network
  make_credentials
  write_configs
  start containerd --config containerd.toml
  start etcd --data-dir /run/etcd --unsafe-no-fsync
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $ADDRESS --advertise-address $ADDRESS \
    --cert-dir "$STATE" --tls-cert-file cert.pem --tls-private-key-file key.pem --token-auth-file tokens.csv \
    --authorization-mode RBAC --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file key.pem --service-account-signing-key-file key.pem \
    --service-cluster-ip-range $SERVICES --kubelet-preferred-address-types InternalIP
  await kubectl get --raw /readyz
  start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --root-ca-file cert.pem \
    --service-account-private-key-file key.pem --flex-volume-plugin-dir "$STATE/flex"
  start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  start kubelet --kubeconfig kubeconfig --config kubelet.yaml --root-dir "$STATE/kubelet" --node-ip $ADDRESS \
    --volume-plugin-dir "$STATE/flex"
  await kubectl get node node
  start kube-proxy --kubeconfig kubeconfig --cluster-cidr $PODS --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  [ "$FAMILY" = IPv6 ] || start kube-router --kubeconfig kubeconfig --run-router=false --run-service-proxy=false \
    --enable-cni=false --hostname-override node --service-cluster-ip-range $SERVICES --health-port 0
  start coredns -conf Corefile
  wait
}

up() {
  mkdir "$STATE"
  ip netns add $NAME
  for cgroup in $CGROUPS; do mkdir "$cgroup/$NAME"; done
  for file in cpuset.cpus cpuset.mems; do cat /sys/fs/cgroup/cpuset/$file >/sys/fs/cgroup/cpuset/$NAME/$file; done
  echo "${K8S_MEMORY:-18G}" >/sys/fs/cgroup/memory/$NAME/memory.limit_in_bytes
  (
    for cgroup in $CGROUPS; do echo $BASHPID >"$cgroup/$NAME/cgroup.procs"; done
    exec env -i PATH="$PATH" HOME="$STATE" K8S_DIR="$FOLDER" K8S_FAMILY="$FAMILY" ip netns exec $NAME \
      unshare --mount --propagation private --pid --fork --kill-child --mount-proc --uts --ipc --cgroup "$SELF" node
  ) </dev/null >"$STATE/node.log" 2>&1 &
  await pgrep -P $!
  pgrep -P $! >"$STATE/init.pid"
  await "$SELF" run kubectl wait node/node --for condition=Ready --timeout 1s
  await "$SELF" run kubectl get serviceaccount default
  import_images
}

# Leaves out the layers that containerd has from an earlier run.
import_images() {
  local ctr=("$SELF" run ctr --namespace k8s.io)
  "${ctr[@]}" content list --quiet | sed s/sha256:// >"$STATE/known-layers"
  tar -c -C "$FOLDER/images" --exclude-from "$STATE/known-layers" . | "${ctr[@]}" images import - >/dev/null
}

# The end of the first process ends every process in its namespace, and their mounts with them.
down() {
  local first
  first=$(cat "$STATE/init.pid" 2>/dev/null) || true
  if [ -n "$first" ] && grep -qs "/$NAME" "/proc/$first/cgroup"; then kill -KILL "$first"; fi
  for cgroup in $CGROUPS; do
    [ ! -d "$cgroup/$NAME" ] || await find "$cgroup/$NAME" -depth -type d -delete
  done
  [ ! -e /run/netns/$NAME ] || ip netns delete $NAME
  rm -rf --one-file-system "$STATE"
}

"$@"
