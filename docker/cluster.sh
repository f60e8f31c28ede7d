#!/usr/bin/env bash
# Two servers behind HAProxy, on loopback: cluster.sh OPWIRE PORT [flags of `opwire serve`]
# HAProxy listens on PORT, and the servers on the next two.
set -euo pipefail
opwire=$1 port=$2
shift 2
PATH=$PATH:/usr/sbin
command -v haproxy >/dev/null || { echo "this needs HAProxy: apt-get install haproxy" >&2; exit 1; }

export PROXY_BIND=127.0.0.1:$port
export PROXY_REPLICA_1=127.0.0.1:$((port + 1)) PROXY_REPLICA_2=127.0.0.1:$((port + 2))

# The servers finish what they are running, and only then does HAProxy go.
servers=()
stop() {
    kill "${servers[@]}" 2>/dev/null || true
    wait "${servers[@]}" || true
    kill "$proxy" 2>/dev/null || true
    wait
}
for replica in 1 2; do
    "$opwire" serve --host 127.0.0.1 --port $((port + replica)) "$@" &
    servers+=($!)
done
haproxy -db -f "$(dirname "$0")/haproxy.cfg" &
proxy=$!
trap stop EXIT
trap 'exit 0' INT TERM

echo "HAProxy serves http://$PROXY_BIND"
wait "$proxy"
