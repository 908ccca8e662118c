#!/usr/bin/env bash
# Puts the release $RELEASE of $REPOSITORY on the job's PATH.
set -euo pipefail

cd "$(mktemp -d "$RUNNER_TEMP/doorward.XXXXXX")"
if [[ -z $RELEASE ]] || ! gh release download "$RELEASE" --repo "$REPOSITORY" --pattern "doorward-*-$(uname -m)-linux.*"; then
  echo "::error::There is no doorward on PATH, and no release '$RELEASE' to download. Name one in the input 'release', or install doorward in an earlier step."
  exit 1
fi
grep '\.tar\.gz$' ./*.sha256 | sha256sum --check --quiet
tar --extract --no-same-owner --strip-components 1 --file ./*.tar.gz
echo "$PWD/bin" >> "$GITHUB_PATH"
