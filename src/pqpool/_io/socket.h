/* What the kernel knows of a connection. Only Linux has TCP_USER_TIMEOUT and TCP_CORK; elsewhere their calls do nothing. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#if defined(__linux__) && defined(TCP_USER_TIMEOUT)
/* Sets the timeout, in milliseconds, and returns the one before. */
static int
swap_user_timeout(int fd, int timeout)
{
    int before = 0;
    socklen_t size = sizeof before;
    if (getsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &before, &size) < 0)
        return 0;
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout, sizeof timeout);
    return before;
}

/* Whether data or probes have gone unanswered, and nothing has been heard for so many milliseconds.
 * One probe or one retransmission may just be under way. */
static int
peer_is_silent(int fd, int milliseconds)
{
    struct tcp_info info;
    socklen_t size = sizeof info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0)
        return 0;
    return (info.tcpi_probes > 1 || info.tcpi_retransmits > 1) && info.tcpi_last_ack_recv >= (unsigned)milliseconds;
}
#else
#define swap_user_timeout(fd, timeout) 0
#define peer_is_silent(fd, milliseconds) 0
#endif

/* While it is on, TCP holds back a write that does not fill a packet. It does nothing to a Unix socket. */
static void
set_cork(int fd, int on)
{
#ifdef TCP_CORK
    setsockopt(fd, IPPROTO_TCP, TCP_CORK, &on, sizeof on);
#endif
}

/* The port at our end of a TCP connection, or 0. */
static int
port_of(int fd)
{
    struct sockaddr_in6 address; /* an IPv4 one has its family and port in the same places */
    socklen_t size = sizeof address;
    if (getsockname(fd, (struct sockaddr *)&address, &size) < 0 || address.sin6_family == AF_UNIX)
        return 0;
    return ntohs(address.sin6_port);
}
