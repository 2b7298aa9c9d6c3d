/* A relay on loopback that holds each answer of the server for a while, as a network would.
 * Usage: relay SERVER_PORT MICROSECONDS   Prints its own port, and runs until it is killed. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/select.h>
#include <time.h>
#include <unistd.h>

#define HELD 64

static struct sockaddr_in server_address;
static long delay;

struct packet {
    long due, size;
    char data[65536];
};

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static void *relay(void *argument) {
    int client = (long)argument, server = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    struct packet *held = malloc(HELD * sizeof *held);
    char request[65536];
    long first = 0, last = 0, size;
    int open = connect(server, (struct sockaddr *)&server_address, sizeof server_address) == 0;
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    while (open) {
        fd_set readable;
        FD_ZERO(&readable);
        FD_SET(client, &readable);
        if (last - first < HELD) FD_SET(server, &readable);
        long pause = first < last ? held[first % HELD].due - now() : 0;
        struct timeval timeout = {0, pause > 0 ? pause : 0};
        select((client > server ? client : server) + 1, &readable, NULL, NULL, first < last ? &timeout : NULL);
        if (FD_ISSET(client, &readable))
            open = (size = read(client, request, sizeof request)) > 0 && write(server, request, size) == size;
        if (open && FD_ISSET(server, &readable)) {
            struct packet *packet = &held[last++ % HELD];
            packet->due = now() + delay;
            open = (packet->size = read(server, packet->data, sizeof packet->data)) > 0;
        }
        for (; open && first < last && held[first % HELD].due <= now(); first++)
            open = write(client, held[first % HELD].data, held[first % HELD].size) > 0;
    }
    close(client);
    close(server);
    free(held);
    return NULL;
}

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    server_address = address;
    server_address.sin_port = htons(atoi(argv[1]));
    delay = atol(argv[2]);
    signal(SIGPIPE, SIG_IGN);
    if (bind(listener, (struct sockaddr *)&address, size) || listen(listener, 256)) return 1;
    getsockname(listener, (struct sockaddr *)&address, &size);
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    for (long client; (client = accept(listener, NULL, NULL)) >= 0;) {
        pthread_t thread;
        pthread_create(&thread, NULL, relay, (void *)client);
        pthread_detach(thread);
    }
}
