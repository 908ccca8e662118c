# shellcheck shell=bash
# Stock Docker and rootless podman, and the options that the manual gives for the netns rung.

image=/job/image
install -D -t $image/bin /usr/bin/doorward /bin/busybox
for program in sh true cat wget; do ln -s busybox $image/bin/$program; done
mkdir -p $image/{tmp,project,root,etc} && touch $image/etc/resolv.conf
ldd /usr/bin/doorward /bin/busybox | grep -o '/lib[^ ]*' | sort -u | xargs -I{} install -D {} $image{}
tar --create --directory $image --file /job/image.tar .

# try ENGINE OPTIONS RUNG
try() {
  local steps='doorward run -- sh -c "wget -q http://unlisted.test/; echo done > made"; cat made; doorward log --table'
  local runner=(bash)
  [[ $1 == docker ]] || runner=(as_user)
  "${runner[@]}" <<< "$1 run --rm --network none -e HOME=/root -w /project $2 small sh -c '$steps'" > /job/said 2>&1
  for phrase in "rung $3" not-listed "done"; do
    check "$1 ${2:-as it comes}: $phrase" 0 "$phrase" cat /job/said
  done
}

systemctl start docker
docker import /job/image.tar small > /dev/null
opened='--security-opt seccomp=unconfined --security-opt apparmor=unconfined'
try docker '' seccomp
try docker '--security-opt seccomp=unconfined --security-opt systempaths=unconfined' seccomp
try docker "$opened --security-opt systempaths=unconfined" netns

as_user <<< 'podman import --quiet /job/image.tar small' > /dev/null
try podman '' seccomp
try podman "$opened --security-opt unmask=ALL" netns
