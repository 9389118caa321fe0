// Opens ordinary files under a filter that kills it for any other system call.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

int main(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(SYS_openat), ALLOW(SYS_write), ALLOW(SYS_close), ALLOW(SYS_exit),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
    };
    fclose(fopen("plain.txt", "r"));
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof filter / sizeof *filter, filter})) return 1;
    if (openat(open(".", O_DIRECTORY), "plain.txt", O_RDONLY) >= 0 && open("absent", 0) < 0 && fopen("/etc/passwd", "r"))
        write(1, "opened\n", 7);
    syscall(SYS_exit, 0);
}
