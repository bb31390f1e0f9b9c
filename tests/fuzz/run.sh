#!/usr/bin/env bash
# run.sh VENV [SECONDS [TARGET...]]: builds the parsers with clang's sanitizers, and fuzzes each.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
torch=$(echo "$1"/lib/python3*/site-packages/torch)
seconds=${2:-300}
targets=("${@:3}")
((${#targets[@]})) || targets=(manifest records corpus safetensors torch deepspeed tokenizer index)

cmake --preset fuzz -DLibTorch_ROOT="$torch" >/dev/null
cmake --build build-fuzz --target shardvox-fuzz
fuzz() {
  mkdir -p "build-fuzz/runs/$1"
  cd "build-fuzz/runs/$1"
  SHARDVOX_FUZZ=$1 ../../bin/shardvox-fuzz -max_total_time="$2" -timeout=10 corpus >log 2>&1
  local status=$?
  echo "$1: $(tail -n 1 log)"
  ((status == 0)) || echo "$1 FAILED; see $PWD/log"
  return $status
}
export -f fuzz
printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -I{} bash -c 'fuzz "$@"' - {} "$seconds"
