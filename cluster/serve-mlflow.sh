#!/usr/bin/env bash
# Starts the head's MLflow server on loopback, for as long as this Ray runs, and waits for it.
set -euo pipefail
port=${MLFLOW_TRACKING_URI##*:}
mkdir -p ~/.unshaken/mlflow
cd ~/.unshaken/mlflow

is_listening() { (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; }

# The server of the previous `ray up` holds this lock until it has ended.
exec 9>server.lock
flock --timeout 60 9 || { echo "An earlier MLflow server still holds $PWD/server.lock." >&2; exit 1; }
if is_listening; then
  echo "Another program has the head's port $port. Choose a free one in cluster/env.sh." >&2
  exit 1
fi

# Under gunicorn, MLflow has no assistant, which would give any local user a shell.
export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_ENABLE_AI_GATEWAY=false
set -m # The block below gets a process group of its own, which is what `kill 0` ends.
(
  trap '' HUP
  trap 'kill 0' EXIT
  mlflow server --host 127.0.0.1 --port "$port" --workers 1 --gunicorn-opts '--threads 8' \
    --backend-store-uri "sqlite:///$PWD/mlflow.db" --artifacts-destination "$PWD/artifacts" &
  tail --follow /dev/null --pid "$(pgrep --newest --uid "$UID" --exact gcs_server)" &
  wait -n
) </dev/null >server.log 2>&1 &

until is_listening; do
  kill -0 $! 2>/dev/null || { cat server.log >&2; exit 1; }
  sleep 1
done
