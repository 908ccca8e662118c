// Starts a program under a filter that refuses what Docker's default profile refuses.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define UNLESS(test, value, skip) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, skip)
#define REFUSE(call) UNLESS(BPF_JEQ, SYS_##call, 1), FAIL(EPERM)
#define REFUSE_IF(call, test, value) \
  UNLESS(BPF_JEQ, SYS_##call, 4), LOAD(args[0]), UNLESS(test, value, 1), FAIL(EPERM), LOAD(nr)
#define NAMESPACES \
  (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET)

static struct sock_filter filter[] = {
    LOAD(nr),
    UNLESS(BPF_JEQ, SYS_clone3, 1), FAIL(ENOSYS),
    REFUSE_IF(clone, BPF_JSET, NAMESPACES), REFUSE_IF(socket, BPF_JEQ, AF_VSOCK),
    REFUSE(unshare), REFUSE(setns), REFUSE(mount), REFUSE(umount2), REFUSE(pivot_root), REFUSE(mount_setattr),
    REFUSE(fsopen), REFUSE(fsconfig), REFUSE(fsmount), REFUSE(fspick), REFUSE(open_tree), REFUSE(move_mount),
    REFUSE(pidfd_getfd), REFUSE(kcmp), REFUSE(process_madvise), REFUSE(open_by_handle_at), REFUSE(userfaultfd),
    REFUSE(bpf), REFUSE(perf_event_open), REFUSE(fanotify_init), REFUSE(syslog), REFUSE(vhangup), REFUSE(quotactl),
    REFUSE(io_uring_setup), REFUSE(io_uring_enter), REFUSE(io_uring_register),
    REFUSE(add_key), REFUSE(request_key), REFUSE(keyctl), REFUSE(sethostname), REFUSE(setdomainname),
    REFUSE(get_mempolicy), REFUSE(set_mempolicy), REFUSE(mbind), REFUSE(move_pages), REFUSE(migrate_pages),
    REFUSE(acct), REFUSE(reboot), REFUSE(swapon), REFUSE(swapoff), REFUSE(settimeofday), REFUSE(clock_settime),
    REFUSE(init_module), REFUSE(finit_module), REFUSE(delete_module), REFUSE(kexec_load), REFUSE(kexec_file_load),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
};

int main(int count, char **words) {
  struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
  if (count > 1 && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
    execvp(words[1], words + 1);
  perror("container");
  return 125;
}
