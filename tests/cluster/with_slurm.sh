#!/usr/bin/env bash
# Runs a command beside a real single-node Slurm from Debian's packages, which are unpacked and not installed.
# Needs root. The daemons get namespaces of their own with only a loopback network, and end with the command.
set -euo pipefail

if [ "${1:-}" != --inside ]; then
    DIR=$(mktemp -d /tmp/distkern-slurm.XXXXXX)
    export DIR
    trap 'rm -rf "$DIR"' EXIT
    chmod 755 "$DIR"
    mkdir -p "$DIR"/{debs/partial,root,run,log,state,spool}
    apt-get update -qq
    apt-get install -qq --download-only --reinstall --no-install-recommends -o Dir::Cache::archives="$DIR/debs" \
        slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge iproute2 >/dev/null
    for package in "$DIR"/debs/*.deb; do dpkg -x "$package" "$DIR/root"; done
    unshare --net --uts --pid --fork --kill-child --mount-proc "$0" --inside "$@"
    exit
fi
shift

root=$DIR/root
libraries=$root/usr/lib/$(uname -m)-linux-gnu
export LD_LIBRARY_PATH=$libraries:$libraries/slurm-wlm:$root/lib/$(uname -m)-linux-gnu
export PATH=$root/usr/bin:$root/usr/sbin:$root/bin:$PATH SLURM_CONF=$DIR/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$DIR/run/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
PluginDir=$libraries/slurm-wlm
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation=$DIR/state
SlurmdSpoolDir=$DIR/spool
SlurmctldPidFile=$DIR/run/slurmctld.pid
SlurmdPidFile=$DIR/run/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000 State=UNKNOWN
PartitionName=test Nodes=localhost Default=YES MaxTime=10 State=UP
CONF

await() {
    for _ in $(seq 120); do "$@" && return || sleep 0.5; done
    tail -n 20 "$DIR"/log/* >&2
    exit 1
}
node_is_idle() { sinfo --noheader --format=%T 2>/dev/null | grep -qx idle; }

ip link set lo up
# getaddrinfo offers IPv4 only to a host that has an address besides 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname localhost
mungekey --keyfile="$DIR/run/munge.key"
munged --foreground --force --key-file="$DIR/run/munge.key" --socket="$DIR/run/munge.sock" \
    --pid-file="$DIR/run/munged.pid" --seed-file="$DIR/run/munge.seed" >"$DIR/log/munged" 2>&1 &
await test -S "$DIR/run/munge.sock"
"$root"/usr/sbin/slurmctld* -D -c >"$DIR/log/slurmctld" 2>&1 &
"$root"/usr/sbin/slurmd* -D -N localhost -d "$root"/usr/sbin/slurmstepd* >"$DIR/log/slurmd" 2>&1 &
await node_is_idle
"$@"
