#!/usr/bin/env bash
# Servers behind HAProxy, on loopback: [REPLICAS=N] cluster.sh OPWIRE PORT [flags of `opwire serve`]
# HAProxy listens on PORT, and the servers on the next N. N defaults to the number of GPUs, or to 2.
set -euo pipefail
opwire=$1 port=$2
shift 2
PATH=$PATH:/usr/sbin
command -v haproxy >/dev/null || { echo "this needs HAProxy: apt-get install haproxy" >&2; exit 1; }

listed=${CUDA_VISIBLE_DEVICES-$(nvidia-smi --query-gpu=uuid --format=csv,noheader 2>/dev/null)} || listed=
read -r -a gpus <<<"${listed//[,$'\n']/ }"
count=${REPLICAS:-$((${#gpus[@]} > 1 ? ${#gpus[@]} : 2))}
[[ $count =~ ^[1-9][0-9]*$ ]] || { echo "REPLICAS: expected 1 or more, got '$count'" >&2; exit 2; }

# The servers finish what they are running, and only then does HAProxy go.
servers=()
stop() {
    kill "${servers[@]}" 2>/dev/null || true
    wait "${servers[@]}" || true
    kill "$proxy" 2>/dev/null || true
    wait
}
unset "${!PROXY_REPLICA@}"
export PROXY_BIND=127.0.0.1:$port OPWIRE_SHARED_BY=${OPWIRE_SHARED_BY:-$count}
for ((replica = 1; replica <= count; replica++)); do
    if ((${#gpus[@]} > 1)); then export CUDA_VISIBLE_DEVICES=${gpus[(replica - 1) % ${#gpus[@]}]}; fi
    "$opwire" serve --host 127.0.0.1 --port $((port + replica)) "$@" &
    servers+=($!)
    export "PROXY_REPLICA_$replica=127.0.0.1:$((port + replica))"
done
"$(dirname "$0")/haproxy.sh" -db &
proxy=$!
trap stop EXIT
trap 'exit 0' INT TERM

echo "HAProxy serves http://$PROXY_BIND, over $count servers"
# It serves for as long as HAProxy and any one server run. Bash's kill succeeds if any of them does.
while kill -0 "$proxy" 2>/dev/null && kill -0 "${servers[@]}" 2>/dev/null; do sleep 0.5; done
if kill -0 "$proxy" 2>/dev/null; then echo "every server has stopped" >&2; exit 1; fi
wait "$proxy"
