/* Sends and receives, in every way. */

#include "ways.h"

enum { P = 3, LONG = 300001, SLACK = 5 };

static unsigned char input[LONG], output[LONG + SLACK];
static size_t message;

static unsigned char byte(int from, size_t i, int round) { return 1 + (i + 7 * from + 31 * round) % 251; }

static void fill(const allfold_call *call, int round) {
    for (size_t i = 0; i < call->count; i++) input[i] = byte(rank, i, round);
    memset(output, 0, sizeof output);
}

static void check(const allfold_call *call, int round) {
    for (size_t i = 0; i < call->capacity; i++) CHECK(output[i] == (i < message ? byte(call->from, i, round) : 0));
}

static void each_call(enum way way) {
    size_t told = way == RUN ? 0 : message, room = message + SLACK;
    if (rank == 0) CHECK(make(way, CALL(ALLFOLD_SEND, input, NULL, message, .to = 2, .tag = 9), fill, check) == 0);
    if (rank == 2) CHECK(make(way, CALL(ALLFOLD_RECEIVE, NULL, output, .capacity = room, .tag = 9), fill, check) == told);
    /* At a distance of 0 a rank is its own peer. */
    for (int distance = 0; distance < 2; distance++) {
        allfold_call shift = {ALLFOLD_SEND_RECEIVE, input, output, message, .capacity = room, .tag = UINT32_MAX,
                              .to = (rank + distance) % P, .from = (rank + P - distance) % P};
        CHECK(make(way, &shift, fill, check) == told);
    }
}

static void messages_keep_their_order_within_a_tag(void) {
    int next = (rank + 1) % P, previous = (rank + P - 1) % P, got;
    for (int i = 0; i < 6; i++) OK(allfold_send(world, &i, sizeof i, next, i % 2));
    OK(allfold_barrier(world));
    for (int i = 0; i < 6; i++) {
        OK(allfold_receive(world, &got, sizeof got, previous, i < 3, NULL));
        CHECK(got == (i < 3 ? 2 * i + 1 : 2 * (i - 3)));
    }
}

static void empty_buffers_may_be_null(void) {
    size_t received = 1;
    OK(allfold_send(world, NULL, 0, rank, 0));
    OK(allfold_receive(world, NULL, 0, rank, 0, &received));
    CHECK(received == 0);
    OK(allfold_send_receive(world, NULL, 0, (rank + 1) % P, NULL, 0, (rank + P - 1) % P, 0, NULL));
}

static void a_receive_can_be_withdrawn(void) {
    int first = -1, second = -1;
    allfold_request *request;
    OK(allfold_start(world, CALL(ALLFOLD_RECEIVE, NULL, &first, .capacity = sizeof first, .from = rank), &request));
    allfold_request_free(request);
    OK(allfold_start(world, CALL(ALLFOLD_RECEIVE, NULL, &first, .capacity = sizeof first, .from = rank), &request));
    CHECK(allfold_cancel(request) == 1 && allfold_cancel(request) == 0 && allfold_cancel(NULL) == 0);
    OK(allfold_wait(request));
    allfold_request_free(request);
    OK(allfold_send_receive(world, &rank, sizeof rank, rank, &second, sizeof second, rank, 0, NULL));
    CHECK(first == -1 && second == rank);
}

int main(void) {
    join(P);
    for (enum way way = OWN_FUNCTION; way < WAYS; way++)
        for (int i = 0; i < 3; i++) {
            message = (size_t[]){0, 3, LONG}[i];
            each_call(way);
        }
    messages_keep_their_order_within_a_tag();
    empty_buffers_may_be_null();
    a_receive_can_be_withdrawn();
    return leave();
}
