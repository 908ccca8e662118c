#!/usr/bin/env bash
# A new user's first minutes with the doorward that is installed under the prefix $1. It starts in an empty home.
set -euo pipefail
prefix=$1
trap 'echo "line $LINENO of try.sh failed for $prefix: $BASH_COMMAND" >&2' ERR

((EUID != 0))
[[ $(command -v doorward) == "$prefix/bin/doorward" ]]
mkdir project && cd project
echo hello > index.html
coproc exec python3 -u -m http.server --bind 127.0.0.1 0 2> /dev/null
server=$!
trap 'kill "$server"' EXIT
read -r _ _ _ _ _ port _ <&"${COPROC[0]}"

doorward init > /dev/null
[[ $(doorward run -q -- curl -s "http://localhost:$port/" || true) != hello ]]
doorward allow "localhost:$port" > /dev/null
[[ $(doorward run -q -- curl -s "http://localhost:$port/") == hello ]]
[[ $(doorward run -q -- curl -si http://unlisted.invalid/) == *not-listed* ]]
[[ $(doorward log --verdict deny) == *unlisted.invalid:80* ]]
[[ $(doorward verify) == *"all runs: 3 intact"* ]]

doorward run -q -- sh -c 'echo changed > index.html; touch made'
[[ $(doorward report) == *"modified index.html"* ]]
doorward undo 2> /dev/null
[[ $(< index.html) == hello && ! -e made ]]

# man finds the pages from PATH, and has no warning about any.
[[ $(man doorward-policy-diff) == *"doorward policy diff doorward.toml"* ]]
[[ -z $(gzip -cd "$prefix"/share/man/man1/doorward{,-run,-check,-mcp}.1.gz | man --warnings -l - 2>&1 > /dev/null) ]]
[[ $(< "$prefix/share/doc/doorward/copyright") == *"======== rustls "* ]]
(cd "$prefix/share/doc/doorward/docs" && grep -Pho '\]\(\K[^):#]+(?=[)#])' ./*.md | xargs ls -d ../deploy/doorward.service > /dev/null)

# shellcheck source=/dev/null
source "$prefix/share/bash-completion/completions/doorward"
COMP_WORDS=(doorward run --allow-p) COMP_CWORD=2
_doorward doorward --allow-p run
[[ ${COMPREPLY[*]} == --allow-private ]]
COMP_WORDS=(doorward run --use np) COMP_CWORD=3
_doorward doorward np --use
[[ ${COMPREPLY[*]} == npm ]]
zsh -n "$prefix"/share/zsh/*/_doorward
grep -q allow-private "$prefix/share/fish/vendor_completions.d/doorward.fish"
