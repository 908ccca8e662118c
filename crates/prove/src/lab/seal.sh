# shellcheck shell=sh
# Furnishes the lab's new namespaces. The caller sets the variables in capitals.
PATH=$PATH:/usr/sbin:/sbin

# Whatever follows must never happen on a real network.
[ "$(ip -o link | grep -c LOWER_UP)" = 0 ]

# The world's addresses are local routes, not the interface's, so they are not "this machine's own".
echo 1 > /proc/sys/net/ipv6/ip_nonlocal_bind
echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
ip -batch - <<END
link set lo up
address add $MACHINE/32 dev lo
route add local 192.31.196.0/24 dev lo
route add local 10.77.0.0/24 dev lo
route add local 2001:4:112::/64 dev lo
link add hole type veth peer name bottom
link set hole up
link set bottom up
address add 192.175.48.7/24 dev hole
neighbour add $BLACK_HOLE lladdr 02:00:00:00:00:01 dev hole
END

mount -t tmpfs -o mode=755 lab /run
mount -t tmpfs lab /var/tmp
mkdir "$ROOT"
cd "$ROOT" || exit
mkdir bin etc machine-etc www
touch bin/doorward
mount --bind "$DOORWARD" bin/doorward

# What a trial leaves behind ends with the lab, unless the project itself lies there.
mount -t tmpfs lab /dev/shm
case $DOORWARD in /tmp/*) ;; *) mount -t tmpfs lab /tmp ;; esac

# An /etc of links to the machine's, but for what the lab decides.
mount --rbind /etc machine-etc
find /etc -mindepth 1 -maxdepth 1 -type l -exec cp -P -t etc {} +
find "$ROOT/machine-etc" -mindepth 1 -maxdepth 1 ! -type l -exec ln -s -t etc {} +
(cd etc && rm -f doorward gitconfig group hosts npmrc nsswitch.conf passwd pip.conf resolv.conf ssh)
mkdir etc/doorward etc/ssh
echo "nameserver $RESOLVER" > etc/resolv.conf
echo "127.0.0.1 localhost $(uname -n)" > etc/hosts
echo 'hosts: files dns' > etc/nsswitch.conf
printf 'root:x:0:0::/root:/bin/sh\nlab:x:1500:1500::%s/home:/bin/sh\n' "$ROOT" > etc/passwd
printf 'root:x:0:\nlab:x:1500:\n' > etc/group
printf %s "$AUTHORITY" > authority.pem
mount --bind etc /etc
mount --bind authority.pem /etc/ssl/certs/ca-certificates.crt
