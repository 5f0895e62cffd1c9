#!/usr/bin/env bash
# install.sh head|worker: installs ~/.unshaken/source into ~/.unshaken/venv.
# Ray refuses a node whose Python or Ray differs from the head's, and a worker may start days later.
# So the head records its versions, Ray copies that record, and workers install exactly those.
set -euo pipefail
cd ~/.unshaken

[[ -x uv/bin/uv ]] || python3 -m pip install --quiet --target uv uv
uv=uv/bin/uv

if [[ $1 == head ]]; then
  [[ -x venv/bin/python ]] || $uv venv --quiet --clear --python "$(<source/.python-version)" venv
  $uv pip install --quiet --python venv --editable ./source
  mkdir -p versions
  venv/bin/python -c 'import platform; print(platform.python_version())' >versions/python
  $uv pip freeze --quiet --color never --python venv --exclude-editable >versions/packages.txt
else
  $uv venv --quiet --allow-existing --python "$(<versions/python)" venv
  $uv pip install --quiet --python venv --requirements versions/packages.txt --editable ./source
fi
