// Sends a datagram in eight ways, and asks for a raw socket.
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static void tell(long result) { puts(result >= 0 ? "done" : errno == EPERM ? "refused" : "failed"); }

int main(void) {
    struct sockaddr_in to = {AF_INET, htons(9), inet_addr("192.0.2.1")}, lax = to;
    struct iovec text = {"secret", 6};
    struct mmsghdr message = {{&to, sizeof to, &text, 1}};
    int out = socket(AF_INET, SOCK_DGRAM, 0);
    lax.sin_family = AF_UNSPEC;
    tell(sendto(out, "secret", 6, 0, &to, sizeof to));
    tell(sendto(out, "secret", 6, 0, &lax, sizeof lax));
    tell(sendmsg(out, &message.msg_hdr, 0));
    tell(sendmmsg(out, &message, 1, 0));
    tell(syscall(SYS_sendmmsg, out, &message, 1, 0));
    if (connect(out, &to, sizeof to)) return 1;
    tell(send(out, "secret", 6, 0));
    tell(write(dup(out), "secret", 6));
    tell(writev(out, &text, 1));
    tell(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP));
}
