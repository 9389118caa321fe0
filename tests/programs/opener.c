/* opener CALL PATH: prints a file that it opens by one system call. Built static, so no library can tell of it. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Static and not position-independent, so its address fits a 32-bit call. */
static char buffer[4096];

static long open_by(const char *call, const char *path) {
    if (!strcmp(call, "open")) return syscall(SYS_open, path, O_RDONLY);
    if (!strcmp(call, "openat")) return syscall(SYS_openat, AT_FDCWD, path, O_RDONLY);
    if (!strcmp(call, "openat2")) {
        struct open_how how = {.flags = O_RDONLY};
        return syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    }
    if (!strcmp(call, "int80")) {
        int result = 5; /* open, in the 32-bit table */
        strncpy(buffer, path, sizeof buffer - 1);
        __asm__ volatile("int $0x80" : "+a"(result) : "b"(buffer), "c"(O_RDONLY), "d"(0) : "memory");
        return result;
    }
    if (!strcmp(call, "creat")) {
        /* The file is still empty when it is first seen, and is then filled from standard input. */
        long created = syscall(SYS_creat, path, 0600);
        usleep(100000);
        if (write(created, buffer, read(0, buffer, sizeof buffer)) < 0 || close(created)) return -1;
        return open(path, O_RDONLY);
    }
    return -1;
}

int main(int count, char **arguments) {
    long length = count == 3 ? read(open_by(arguments[1], arguments[2]), buffer, sizeof buffer) : -1;
    return length < 0 || write(1, buffer, length) != length;
}
