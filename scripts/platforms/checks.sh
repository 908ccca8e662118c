# shellcheck shell=bash
# Stands before every job's script, which runs as root in a guest.

uname -srm
failures=0
trap 'exit $((failures || $?))' EXIT

# With a login session, in a project of the user's. The script comes on standard input.
as_user() {
  local login=(runuser --login user --command)
  # The Arm guest has no PAM.
  [[ -d /run/systemd ]] || login=(setpriv --reuid user --regid user --clear-groups --reset-env bash -c)
  "${login[@]}" "mkdir -p ~/project && cd ~/project && { $(cat); } < /dev/null"
}

# check WHAT STATUS PHRASE COMMAND...: the command must end with the status, and say the phrase.
check() {
  local said status=0
  said=$("${@:4}" 2>&1) || status=$?
  if [[ $status == "$2" && $said == *"$3"* ]]; then
    echo "ok: $1"
  else
    printf 'FAILED: %s\nwanted status %s with "%s", and got %s:\n%s\n' "$1" "$2" "$3" "$status" "$said"
    failures=$((failures + 1))
  fi
}
