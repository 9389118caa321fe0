// Opens .env under hard conditions, and prints how often.
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

extern void *__libc_malloc(size_t);
static __thread int in_hook;
static atomic_int opens;

void *malloc(size_t size) {
    if (in_hook) abort();
    return __libc_malloc(size);
}

static void look(int signal) {
    int saved = errno;
    in_hook++, errno = 1234;
    int file = open(".env", O_RDONLY), link = open("link", O_RDONLY);
    assert(file >= 0 && link >= 0 && errno == 1234);
    assert(open("absent", O_RDONLY) == -1 && errno == ENOENT);
    assert(open("link", O_RDONLY | O_NOFOLLOW) == -1 && errno == ELOOP);
    close(file), close(link), opens++;
    in_hook--, errno = saved;
}

static void *work(void *unused) {
    char *words[] = {"true", 0};
    for (int round = 0; round < 30; round++) {
        look(0);
        pid_t child = round % 2 ? fork() : vfork();
        if (child == 0) in_hook++, execvp("true", words), _exit(1);
        in_hook = 0;
        int status;
        assert(waitpid(child, &status, 0) == child && status == 0);
    }
    return 0;
}

static void *block(void *end) { return (void *)read(*(int *)end, end, 1); }

int main(void) {
    int ends[2];
    char byte;
    symlink("plain.txt", "link");

    // Whatever number the shim might have kept now belongs to the program.
    closefrom(3);
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    for (int number = 5; number < 900; number++) dup2(ends[0], number);
    look(0);
    assert(recv(ends[1], &byte, 1, MSG_DONTWAIT) == -1 && dup(0) == 900);
    closefrom(5);

    pthread_t threads[4];
    void *result;
    pthread_create(threads, 0, block, ends), usleep(10000), pthread_cancel(threads[0]), pthread_join(threads[0], &result);
    assert(result == PTHREAD_CANCELED);

    pthread_attr_t small;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN + 8192);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = look, .sa_flags = SA_RESTART}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, 0);
    for (int index = 0; index < 4; index++) pthread_create(threads + index, &small, work, 0);
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, 0);
    for (int index = 0; index < 4; index++) pthread_join(threads[index], 0);
    printf("%d\n", opens);
}
