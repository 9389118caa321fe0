/* calls32 NUMBER ARGUMENT...: makes one 32-bit system call and prints its result. Built static. */
#include <stdio.h>
#include <stdlib.h>

enum { SOCKETCALL = 102 };

/* Static and not position-independent, so its address fits a 32-bit call. */
static int values[5];

int main(int count, char **arguments) {
    for (int index = 1; index < count && index <= 5; index++) values[index - 1] = atoi(arguments[index]);
    int result = values[0];
    long second = result == SOCKETCALL ? (long)&values[2] : values[2];
    __asm__ volatile("int $0x80" : "+a"(result) : "b"(values[1]), "c"(second), "d"(values[3]) : "memory");
    printf("%d\n", result);
}
