#!/usr/bin/env bash
# Every static check. `./run lint` sets up the tools and calls this; arguments limit clang-tidy to
# those files.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

tracked() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

python tools/lint/includes.py
ruff check .
ruff format --check .
tracked 'tools/*.py' 'models/*.py' | xargs -0 mypy
tracked '*.h' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format-22 --dry-run --Werror
python tools/lint/tidy.py build "$@"
