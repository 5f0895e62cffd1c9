"""Members as MLflow runs: what a run must hold, and how a user's choice selects runs."""

KIND_TAG = "unshaken.kind"
"""`trial`, `member` for a user's own model, or `blend`."""
STATE_TAG = "unshaken.state"
"""Only `complete` runs blend."""
FAMILY_TAG = "unshaken.family"
SEARCH_TAG = "unshaken.search"
"""The id of the workspace that the run belongs to."""
