/* A two-rank MPI yardstick: the same work over any transport that MPI can drive.
 *
 *   probe WORK SECONDS BYTES...
 *
 *   pingpong   one message in flight: half the median round trip
 *   stream     a window of messages at a time, one way: goodput
 *   mixed      8-byte round trips beside a stream: each window's slowest trip, as a median
 *   verify     stream, checking every byte and that finished buffers are left alone: longest stall
 *
 * Each figure is a line: "figure BYTES NAME VALUE".
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DATA = 1, CONTROL, PING };
enum { POISON = 0x5A };
enum { MIB = 1 << 20, MAX_WINDOW = 64, MAX_SAMPLES = 1 << 20 };
#define WORLD MPI_COMM_WORLD

static int rank, peer, bytes, window;
static double seconds, samples[MAX_SAMPLES];
static char *buffers[MAX_WINDOW];

static void figure(const char *name, double value) {
    if (rank == 0) printf("figure %d %s %.6g\n", bytes, name, value);
    fflush(stdout);
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median(int count) {
    qsort(samples, count, sizeof *samples, ascending);
    return samples[(count - 1) / 2];
}

/* Rank 0 decides whether there is another round; the reply closes the last one. */
static int another_round(double start) {
    int go = MPI_Wtime() - start < seconds, other;
    MPI_Sendrecv(&go, 1, MPI_INT, peer, CONTROL, &other, 1, MPI_INT, peer, CONTROL, WORLD,
                 MPI_STATUS_IGNORE);
    return rank == 0 ? go : other;
}

static double round_trip(int size) {
    double start = MPI_Wtime();
    if (rank == 0) MPI_Send(buffers[0], size, MPI_BYTE, peer, DATA, WORLD);
    MPI_Recv(buffers[0], size, MPI_BYTE, peer, DATA, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(buffers[0], size, MPI_BYTE, peer, DATA, WORLD);
    return MPI_Wtime() - start;
}

static void post_window(MPI_Request *requests) {
    for (int slot = 0; slot < window; slot++) {
        if (rank == 0) MPI_Isend(buffers[slot], bytes, MPI_BYTE, peer, DATA, WORLD, &requests[slot]);
        else MPI_Irecv(buffers[slot], bytes, MPI_BYTE, peer, DATA, WORLD, &requests[slot]);
    }
}

static void wait_for_window(MPI_Request *requests) {
    MPI_Status statuses[MAX_WINDOW];
    MPI_Waitall(window, requests, statuses);
}

static void pingpong(void) {
    int count = 0, batch = bytes < 65536 ? 200 : 2;
    double start = MPI_Wtime();
    do {
        for (int i = 0; i < batch; i++) samples[count++] = round_trip(bytes) / 2;
    } while (another_round(start) && count + batch < MAX_SAMPLES);
    double trip = median(count);
    figure("us", trip * 1e6);
    figure("mbit", bytes * 8e-6 / trip);
}

static void stream(void) {
    MPI_Request requests[MAX_WINDOW];
    double messages = 0, start = MPI_Wtime();
    do {
        post_window(requests);
        wait_for_window(requests);
        messages += window;
    } while (another_round(start));
    double per_second = messages / (MPI_Wtime() - start);
    figure("per_s", per_second);
    figure("mbit", per_second * bytes * 8e-6);
}

/* Trips back and forth until rank 1 says that its receives are all in, and returns the slowest. */
static double slowest_trip_beside(MPI_Request *requests) {
    MPI_Status statuses[MAX_WINDOW];
    double worst = 0;
    for (int ping[2] = {0}; !ping[0];) {
        double sent = MPI_Wtime();
        if (rank == 0) MPI_Send(ping, 2, MPI_INT, peer, PING, WORLD);
        MPI_Recv(ping, 2, MPI_INT, peer, PING, WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) {
            MPI_Testall(window, requests, &ping[0], statuses);
            MPI_Send(ping, 2, MPI_INT, peer, PING, WORLD);
        }
        double trip = MPI_Wtime() - sent;
        if (trip > worst) worst = trip;
    }
    return worst;
}

static void mixed(void) {
    MPI_Request requests[MAX_WINDOW];
    int count = 0;
    double start = MPI_Wtime();
    do {
        post_window(requests);
        samples[count++] = slowest_trip_beside(requests);
        wait_for_window(requests);
    } while (another_round(start) && count < MAX_SAMPLES);
    figure("mbit", 8e-6 * count * window * bytes / (MPI_Wtime() - start));
    figure("worst_ms", median(count) * 1e3);
}

static void refuse(const char *why) {
    fprintf(stderr, "probe: %s\n", why);
    MPI_Abort(WORLD, 2);
    exit(2);
}

/* What a message holds: bytes that differ by offset, from a start that differs by message. */
static const char *contents(long message) {
    static char *noise;
    static int length;
    if (length < bytes + 251) {
        length = bytes + 251;
        if (!(noise = realloc(noise, length))) refuse("out of memory");
        for (int i = 0; i < length; i++) noise[i] = (char)(i * 2654435761u >> 24);
    }
    return noise + message % 251;
}

static void verify(void) {
    MPI_Request requests[MAX_WINDOW];
    long messages = 0;
    double start = MPI_Wtime(), last = start, stall = 0;
    do {
        for (int slot = 0; slot < window; slot++) {
            const char *buffer = buffers[slot];
            if (bytes && (*buffer != POISON || memcmp(buffer, buffer + 1, bytes - 1)))
                refuse("a finished buffer was written");
            if (rank == 0) memcpy(buffers[slot], contents(messages + slot), bytes);
        }
        post_window(requests);
        for (int slot = 0; slot < window; slot++, messages++) {
            MPI_Wait(&requests[slot], MPI_STATUS_IGNORE);
            double now = MPI_Wtime();
            if (now - last > stall) stall = now - last;
            last = now;
            if (rank == 1 && memcmp(buffers[slot], contents(messages), bytes)) refuse("a message is corrupt");
            memset(buffers[slot], POISON, bytes);
        }
    } while (another_round(start));
    MPI_Bcast(&stall, 1, MPI_DOUBLE, 1, WORLD);
    figure("mbit", 8e-6 * messages * bytes / (MPI_Wtime() - start));
    figure("stall_ms", stall * 1e3);
}

static void run(void (*work)(void)) {
    window = bytes < 65536 ? MAX_WINDOW : bytes <= 4 * MIB ? 16 : bytes <= 16 * MIB ? 4 : 2;
    for (int slot = 0; slot < window; slot++) {
        if (!(buffers[slot] = malloc(bytes + 1u))) refuse("out of memory");
        memset(buffers[slot], POISON, bytes);
    }
    for (int i = 0; i < 4; i++) round_trip(bytes < 4 * MIB ? bytes : 4 * MIB);
    work();
    for (int slot = 0; slot < window; slot++) free(buffers[slot]);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank;
    const char *name = argc > 3 ? argv[1] : "";
    void (*work)(void) = !strcmp(name, "pingpong") ? pingpong
                         : !strcmp(name, "stream") ? stream
                         : !strcmp(name, "mixed")  ? mixed
                         : !strcmp(name, "verify") ? verify
                                                   : NULL;
    if (!work) refuse("usage: probe pingpong|stream|mixed|verify SECONDS BYTES...");
    seconds = atof(argv[2]);
    for (int arg = 3; arg < argc; arg++) {
        char *end;
        long size = strtol(argv[arg], &end, 10);
        if (*end || size < 0 || size > 1024 * MIB) refuse("a size is a number of bytes, up to 1 GiB");
        bytes = (int)size;
        run(work);
    }
    return MPI_Finalize();
}
