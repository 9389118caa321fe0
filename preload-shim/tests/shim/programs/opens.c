// Opens .env in nine ways.
#include <fcntl.h>
#include <linux/openat2.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    // Flags that are not constant select the fortified functions.
    volatile int flags = O_RDONLY;
    struct open_how how = {0};
    open(".env", flags);
    open("plain.txt", flags);
    openat(AT_FDCWD, ".env", flags);
    fclose(fopen(".env", "r"));
    freopen(".env", "r", stdin);
    syscall(SYS_openat, AT_FDCWD, ".env", 0);
    syscall(SYS_openat2, AT_FDCWD, ".env", &how, sizeof how);
    open(".env", O_RDONLY | O_NOFOLLOW);

    pid_t child;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, ".env", O_RDONLY, 0);
    posix_spawnp(&child, "true", &actions, 0, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    wait(0);
    return creat(".env", 0600) < 0;
}
