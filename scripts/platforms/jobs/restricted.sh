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

as_user <<< 'doorward doctor --apparmor-profile > ~/profile'
check "this parser loads the AppArmor profile" 0 "" apparmor_parser --replace /home/user/profile
check "the profile is in force" 0 doorward cat /sys/kernel/security/apparmor/profiles
check "under the profile" 0 "rung netns" rung
