# Sourced by each example: it works in a temporary folder, with its own folder in $example.
set -eu
example=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"
