#!/bin/sh
# Runs the project's husky hook of the same name.
hook=.husky/${0##*/}
[ -e '{installed}' ] && [ -f "$hook" ] || exit 0
unset HUSKY
PATH=node_modules/.bin:$PATH
# Before version 9, each hook begins by reading a file that only the install makes.
exec sh -ec "$(sed '/_\/husky\.sh/d' "$hook")" "$hook" "$@"
