#!/usr/bin/env bash
# Installs Grafana's published types, pinned, and turns them into a JSON Schema. Prints the folder that holds
# schema.json and units.json, then the folder that holds docker-compose.
set -euo pipefail
shopt -s inherit_errexit
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
root=$(cd "$here/../../../.." && pwd -P)
# shellcheck source=tools/env/install.sh
source "$root/tools/env/install.sh"
sources=("$here"/{package.json,package-lock.json,types.ts})
programs=$(conda_env grafana)/bin
PATH=$programs:$PATH

make_schema() {
  mkdir -p "$1" && cp "${sources[@]}" "$1" && cd "$1" &&
    npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier &&
    node_modules/.bin/ts-json-schema-generator --path types.ts --type Parts --no-top-ref --expose none \
      --jsDoc none --no-type-check --out schema.json &&
    node --print 'JSON.stringify(Object.values(require("@grafana/grafana-foundation-sdk/units")))' >units.json
}

install_once "$cache/grafana-schema-$(cat "${sources[@]}" "$here/install.sh" | digest)" make_schema
echo "$programs"
