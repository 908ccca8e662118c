# shellcheck shell=bash
# Builds and boots Debian guests. QEMU emulates them in software, and gives them no network device.

guests=${XDG_CACHE_HOME:-$HOME/.cache}/doorward-platforms/1

# debian FOLDER ARCHITECTURE SUITE PACKAGES [OPTION...]: the packages are taken from SUITE, if it has them.
debian() {
  local mirror security
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  # shellcheck disable=SC2016
  security=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian-Security' | sed -n 1p)
  mmdebstrap --quiet --architectures="$2" --aptopt="APT::Default-Release \"/^$3(-security)?$/\"" --include="$4" "${@:5}" \
    bookworm "$1" "deb $mirror bookworm main" "deb $mirror bookworm-backports main" "deb $security bookworm-security main"
}

# The same, and no package's script runs. So it works for any architecture.
unpack() {
  debian "$@" --variant=extract --skip=check/qemu
}

# unpack_rust FOLDER: Debian's compiler as FOLDER/rustc, with the library for Arm that only it can use.
unpack_rust() {
  [[ ! -x $1/rustc ]] || return 0
  rm -rf "$1" && mkdir -p "$1"
  unpack "$1/own" "$(dpkg --print-architecture)" bookworm rustc-web
  unpack "$1/arm" arm64 bookworm libstd-rust-web-dev
  cp -r "$1/arm/usr/lib/rustlib/aarch64-unknown-linux-gnu" "$1/own/usr/lib/rustlib" && rm -rf "$1/arm"
  install /dev/stdin "$1/rustc" << END
#!/bin/sh
LD_LIBRARY_PATH=$1/own/usr/lib/$(uname -m)-linux-gnu exec $1/own/usr/bin/rustc --sysroot $1/own/usr "\$@"
END
}

# add_kernel FOLDER ARCHITECTURE SUITE VERSION: gives FOLDER/root the kernel's modules, and FOLDER what boots it.
add_kernel() {
  local from=$1/kernel early=$1/early release module
  unpack "$from" "$2" "$3" "linux-image-cloud-$2,busybox-static"
  release=$(basename "$from/boot/vmlinuz-$4".*) release=${release#vmlinuz-}
  mv "$from/boot/vmlinuz-$release" "$1/vmlinuz-$4"
  mkdir -p "$1/root/lib/modules" "$early"/{dev,root}
  mv "$(find "$from" -type d -path "*/lib/modules/$release")" "$1/root/lib/modules"
  depmod --basedir "$1/root" "$release"
  cp "$(find "$from" -type f -path '*/bin/busybox')" "$early"
  {
    echo '#!/busybox sh'
    modprobe --dirname "$1/root" --set-version "$release" --show-depends --all virtio_pci virtio_blk crc32c ext4 |
      awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
      xz --decompress --force --stdout "$module" > "$early/${module##*/}.plain"
      echo "/busybox insmod ${module##*/}.plain 2> /dev/null"
    done
    echo '/busybox mount -t devtmpfs none /dev && /busybox mount -t ext4 /dev/vda /root'
    echo 'exec /busybox switch_root /root /sbin/init'
  } > "$early/init"
  chmod +x "$early/init"
  (cd "$early" && find . | cpio --quiet --create --format newc) > "$1/initrd-$4"
  rm -rf "$from" "$early"
}

# A whole system, with what the lab's tests use and the container engines.
install_amd64() {
  # shellcheck disable=SC2016 # a hook gets the root as $1
  debian "$1/root" amd64 bookworm systemd-sysv,udev,kmod,dbus,dbus-user-session,libpam-systemd,login,sudo,apparmor \
    --variant=apt --dpkgopt=force-unsafe-io --include=docker.io,podman,uidmap,iproute2,procps,ca-certificates \
    --include=curl,git,python3,gcc,libc6-dev,jq,strace,tmux,socat,busybox,bubblewrap,openssl \
    --customize-hook='chroot "$1" systemctl disable --quiet docker.service containerd.service' \
    --customize-hook='chroot "$1" useradd --create-home --shell /bin/bash user'
  printf '[Unit]\nAfter=multi-user.target\n[Service]\nExecStart=/usr/local/sbin/job\n' > "$1/root/etc/systemd/system/job.service"
  ln -s ../job.service "$1/root/etc/systemd/system/multi-user.target.wants"
  add_kernel "$1" amd64 bookworm 6.1
  add_kernel "$1" amd64 bookworm-backports 6.12
}

# A shell and little else, since nothing of another architecture can run while it is built.
install_arm64() {
  unpack "$1/root" arm64 bookworm base-files,bash,coreutils,dash,grep,kmod,libgcc-s1,mount,sed,tar,util-linux
  mkdir -p "$1/root/home/user" && chown 1000:1000 "$1/root/home/user"
  printf 'root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n' > "$1/root/etc/passwd"
  printf 'root:x:0:\nuser:x:1000:\n' > "$1/root/etc/group"
  install /dev/stdin "$1/root/sbin/init" << 'END'
#!/bin/bash
export PATH=/usr/bin:/usr/sbin:/bin:/sbin
mount -t proc none /proc && mount -t sysfs none /sys && mount -t tmpfs none /run && mount -t devtmpfs none /dev
mkdir /dev/pts /dev/shm && mount -t devpts none /dev/pts && mount -t tmpfs none /dev/shm
ln -s /proc/self/fd /dev/fd && ln -s fd/0 /dev/stdin && ln -s fd/1 /dev/stdout && ln -s fd/2 /dev/stderr
/usr/local/sbin/job
END
  add_kernel "$1" arm64 bookworm 6.1
}

# build_guest ARCHITECTURE: once for a machine.
build_guest() {
  local folder=$guests/$1 qemu=qemu-system-x86
  [[ ! -f $folder/disk ]] || return 0
  [[ $1 == amd64 ]] || qemu="qemu-system-arm"
  "${BASH_SOURCE[0]%/*}/../install-packages" mmdebstrap e2fsprogs kmod cpio xz-utils > /dev/null
  rm -rf --one-file-system "$folder" && mkdir -p "$folder"
  # Bookworm's own QEMU is too old for Linux 6.12.
  unpack "$folder/qemu" "$(dpkg --print-architecture)" bookworm-backports "$qemu"
  "install_$1" "$folder"
  echo guest > "$folder/root/etc/hostname"
  echo '127.0.0.1 localhost guest' > "$folder/root/etc/hosts"
  echo 'nameserver 127.0.0.1' > "$folder/root/etc/resolv.conf"
  install -D /dev/stdin "$folder/root/usr/local/sbin/job" << 'END'
#!/bin/bash
tar --extract --file /dev/vdb --directory / --no-overwrite-dir
{ bash /job/script 2>&1 < /dev/null; echo "the job ended with $?"; } | cat > /dev/console
# The console takes its time.
sleep 1
echo b > /proc/sysrq-trigger
END
  mke2fs -q -t ext4 -d "$folder/root" "$folder/new" 6G
  rm -rf --one-file-system "$folder/root"
  mv "$folder/new" "$folder/disk"
}

# boot ARCHITECTURE VERSION FOLDER: lays FOLDER over the guest's root, and runs its job/script. The disk stays as it was.
boot() {
  local folder=$guests/$1 machine=(x86_64 -cpu Nehalem) console=ttyS0 libraries
  [[ $1 == amd64 ]] || machine=(aarch64 -machine virt -cpu cortex-a72) console=ttyAMA0
  libraries=$folder/qemu/usr/lib/$(uname -m)-linux-gnu
  tar --create --owner 0 --group 0 --directory "$3" --file "$3.tar" .
  LD_LIBRARY_PATH=$libraries:${libraries/qemu\/usr/qemu} QEMU_MODULE_DIR=$libraries/qemu \
    timeout --foreground 3600 "$folder/qemu/usr/bin/qemu-system-${machine[0]}" "${machine[@]:1}" \
    -L "$folder/qemu/usr/share/qemu" -L "$folder/qemu/usr/share/seabios" \
    -accel tcg -m 3G -nodefaults -nic none -display none -serial stdio -no-reboot \
    -kernel "$folder/vmlinuz-$2" -initrd "$folder/initrd-$2" \
    -append "console=$console loglevel=1 panic=-1 mitigations=off systemd.show_status=0 systemd.mask=serial-getty@$console.service" \
    -drive "file=$folder/disk,format=raw,if=virtio,snapshot=on" -drive "file=$3.tar,format=raw,if=virtio,readonly=on" \
    < /dev/null | sed --unbuffered 's/\r$//' | tee "$3.log"
  grep --quiet 'the job ended with 0$' "$3.log"
}
