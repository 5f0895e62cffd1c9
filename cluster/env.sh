# Each node's ~/.bashrc reads this, and so does every command that Ray runs there.
export PATH=~/.unshaken/venv/bin:$PATH

# With usage stats off, a head still posts one report unless the report's address is no URL.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=

# serve-mlflow.sh listens here on the head. Workers never use MLflow.
export MLFLOW_TRACKING_URI=http://127.0.0.1:5000
