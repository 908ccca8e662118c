#!/usr/bin/env bash
# Ubuntu's runners deny user namespaces to a program that has no AppArmor profile, which would leave the step with the
# weaker seccomp rung. The profile goes only into the kernel, so it lasts until the machine restarts.
set -euo pipefail

case $INPUT_APPARMOR in
  true) ;;
  false) exit 0 ;;
  *) echo "::error::The input 'apparmor' is neither true nor false." && exit 125 ;;
esac
is_restricted() {
  [[ $(doorward doctor --json 2> /dev/null) == *"AppArmor restricts user namespaces"* ]]
}
is_restricted || exit 0

if ! doorward doctor --apparmor-profile | sudo --non-interactive apparmor_parser --replace --skip-cache || is_restricted; then
  echo "::warning::doorward's AppArmor profile could not be put in force, so the step gets the weaker seccomp rung. Give the runner sudo with no password, or load the profile when it is set up."
fi
