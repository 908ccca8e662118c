#!/usr/bin/env bash
# Runs the step's script behind the door, and seals its evidence however it ends. `action.yml` sets the INPUT_ variables.
set -euo pipefail

refuse() {
  echo "::error::$1"
  exit 125
}

# One flag for each line that is not blank.
flags=()
add() {
  local value
  while read -r value; do
    value=${value%$'\r'}
    [[ -z $value ]] || flags+=("--$1=$value")
  done <<< "$2"
}

# GitHub does not enforce `required`.
[[ -n $INPUT_RUN ]] || refuse "The input 'run' is empty. Give it the step's script."
add policy "$INPUT_POLICY"
add ceiling "$INPUT_CEILING"
add use "$INPUT_USE"
add allow "$INPUT_ALLOW"
add write "$INPUT_WRITE"
case $INPUT_DRY_RUN in
  true) flags+=(--dry-run) ;;
  false) ;;
  *) refuse "The input 'dry-run' is neither true nor false." ;;
esac

# shellcheck source=packaging/action/credentials.sh
source "${BASH_SOURCE[0]%/*}/credentials.sh"
trap restore_credentials EXIT
# A cancelled job's signal must wait until the step has ended.
trap : INT TERM
withhold_credentials

folder=$(mktemp -d "$RUNNER_TEMP/step.XXXXXX")
name=${folder##*/} script=$INPUT_RUN status=0
unset "${!INPUT_@}"
doorward run --name "$name" "${flags[@]}" -- bash --noprofile --norc -eo pipefail -c "$script" || status=$?

# A run that was refused has no record, and has said why.
if ((status != 125)) || doorward log "$name" > /dev/null 2>&1; then
  doorward evidence seal "$name" --output "$folder/evidence.zip" || exit $((status ? status : 125))
  printf 'evidence=%s\nkey=%s\n' "$folder/evidence.zip" "$(doorward evidence key)" >> "$GITHUB_OUTPUT"
fi
exit "$status"
