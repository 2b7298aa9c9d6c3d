/* What the kernel knows of a connection's peer. Only Linux has TCP_USER_TIMEOUT; elsewhere these do nothing. */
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
