// Looks a name up in the way that its first argument numbers.
#include <netdb.h>
#include <resolv.h>

int main(int count, char **arguments) {
    char *name = arguments[2], room[2048], query[512];
    struct addrinfo *list;
    struct hostent host, *found;
    struct gaicb request = {name}, *requests = &request;
    int error;
    res_init();
    switch (*arguments[1]) {
    case '0': getaddrinfo(name, 0, 0, &list); break;
    case '1': gethostbyname(name); break;
    case '2': gethostbyname2(name, AF_INET6); break;
    case '3': gethostbyname_r(name, &host, room, sizeof room, &found, &error); break;
    case '4': gethostbyname2_r(name, AF_INET, &host, room, sizeof room, &found, &error); break;
    case '5': getaddrinfo_a(GAI_WAIT, &requests, 1, 0); break;
    case '6': res_query(name, C_IN, T_TXT, room, sizeof room); break;
    case '7': res_nsearch(&_res, name, C_IN, T_TXT, room, sizeof room); break;
    case '8': res_send(query, res_mkquery(QUERY, name, C_IN, T_A, 0, 0, 0, query, sizeof query), room, sizeof room);
    }
    return 0;
}
