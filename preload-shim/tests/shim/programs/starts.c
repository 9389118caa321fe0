// Starts a shell in seventeen ways, with no environment.
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SCRIPT ": < .env; echo \"$SSL_CERT_FILE\" $*"
#define WORDS "sh", "-c", SCRIPT, "sh", "1", "2", "3", "4", "5", "6", (char *)0
#define CHILD(fork, exec) if (fork == 0) { exec; _exit(1); } wait(0)

static char *words[] = {WORDS}, *none[] = {0}, stack[65536];

static int cloned(void *unused) { return execv("/bin/sh", words); }

int main(void) {
    pid_t child;
    char line[99];
    clearenv();
    if (execl("/nowhere", WORDS) != -1) return 1;
    CHILD(fork(), execl("/bin/sh", WORDS));
    CHILD(fork(), execlp("sh", WORDS));
    CHILD(fork(), execle("/bin/sh", WORDS, none));
    CHILD(vfork(), execv("/bin/sh", words));
    CHILD(vfork(), execvp("sh", words));
    CHILD(vfork(), execve("/bin/sh", words, 0));
    CHILD(fork(), execvpe("sh", words, none));
    CHILD(_Fork(), fexecve(open("/bin/sh", O_RDONLY), words, none));
    CHILD(fork(), execveat(AT_FDCWD, "/bin/sh", words, none, 0));
    CHILD(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), syscall(SYS_execve, "/bin/sh", words, none));
    clone(cloned, stack + sizeof stack, SIGCHLD, 0), wait(0);
    clone(cloned, stack + sizeof stack, SIGCHLD | CLONE_VM | CLONE_VFORK, 0), wait(0);
    posix_spawn(&child, "/bin/sh", 0, 0, words, none), wait(0);
    posix_spawnp(0, "sh", 0, 0, words, none), wait(0);
    system("set '1 2' 3 4 5 6;" SCRIPT);
    FILE *output = popen("set '1 2' 3 4 5 6;" SCRIPT, "r");
    fputs(fgets(line, sizeof line, output), stdout), fflush(stdout), pclose(output);
    return execv("/bin/sh", words);
}
