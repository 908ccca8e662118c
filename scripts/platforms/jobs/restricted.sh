# shellcheck shell=bash
# Machines that deny user namespaces. Ubuntu's own way to do that is in no Debian kernel, so only its profile is loaded.

rung() {
  as_user <<< 'doorward run -- true && doorward log --table'
}
check "with user namespaces" 0 "rung netns" rung
for setting in kernel.unprivileged_userns_clone user.max_user_namespaces; do
  before=$(sysctl --values $setting)
  sysctl --quiet $setting=0
  check "$setting=0: a run takes the next rung" 0 "rung seccomp" rung
  check "$setting=0: doctor names the setting" 0 "$setting" as_user <<< 'doorward doctor; true'
  check "$setting=0: netns is refused" 125 "$setting" as_user <<< 'doorward run --rung netns -- true'
  sysctl --quiet "$setting=$before"
done

# As the GitHub Action loads it, with a `doctor` that finds Ubuntu's restriction until then.
echo 'user ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/user
install -D /dev/stdin /job/mocks/doorward << 'END'
#!/bin/sh
[ "$2" = --json ] || exec /usr/bin/doorward "$@"
sudo grep -q doorward /sys/kernel/security/apparmor/profiles || echo AppArmor restricts user namespaces
END
# shellcheck disable=SC2016 # the user's shell expands it
check "the action loads the AppArmor profile" 0 "[]" as_user <<< 'echo "[$(PATH=/job/mocks:$PATH INPUT_APPARMOR=true bash /job/apparmor.sh 2>&1)]"'
check "the profile is in force" 0 doorward cat /sys/kernel/security/apparmor/profiles
check "under the profile" 0 "rung netns" rung
