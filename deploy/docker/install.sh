#!/bin/sh
# The installing steps of ../Dockerfile.
set -eu

export PIP_CONSTRAINT="$PWD/constraints.txt"
if ls /wheels/*.whl >/dev/null 2>&1; then
  export PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
fi

install_all_but() {
  python - "$@" >requirements.txt <<'PYTHON'
import pathlib, re, sys, tomllib

for line in tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]["dependencies"]:
    if re.match(r"[\w.-]+", line)[0] not in sys.argv[1:]:
        print(line)
PYTHON
  pip install --requirement requirements.txt
}

# Copies the installed code for one image, less the packages named.
share() {
  image=$1
  shift
  cp -a /code/all "/code/$image"
  for package in "$@"; do
    rm -r "/code/$image"/opt/gtpd/lib/*/site-packages/"$package"
  done
}

case $1 in
orchestrator-libraries)
  install_all_but torch numba scikit-learn scipy safetensors matplotlib
  ;;
agent-libraries)
  # PyPI's own torch brings gigabytes of CUDA.
  pip install --no-deps --index-url "$GTPD_TORCH_INDEX" torch
  install_all_but matplotlib
  rm -rf /opt/gtpd/lib/*/site-packages/torch/include /opt/gtpd/lib/*/site-packages/torch/test
  ;;
code)
  pip install --no-deps --root /code/all .
  install -m 0644 probe.py /code/all/opt/gtpd/
  share byzantine
  share orchestrator gtpd_lab
  share agent gtpd_lab gtpd_orchestrator
  ;;
esac
