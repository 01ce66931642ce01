/* Sending, receiving, and what the completions say. */
#include "harness.h"

enum { TAG = 0x7a9, DATA = 0xda7a };

static void ping_pong(void) {
    open_pair((struct wishes){0});
    for (size_t size = 0; size <= LARGE; size = size * 5 + 1) {
        uint8_t *out = pattern(size, 1), *there = malloc(size + 1), *back = malloc(size + 1);
        OK(fi_recv(b.ep, there, size, NULL, b.peer, CONTEXT(1)));
        OK(fi_send(a.ep, out, size, NULL, a.peer, CONTEXT(2)));
        struct fi_cq_tagged_entry entry = next(b.rx, CONTEXT(1));
        CHECK(entry.flags == (FI_MSG | FI_RECV) && entry.len == size);
        EQUAL(next(a.tx, CONTEXT(2)).flags, FI_MSG | FI_SEND);
        OK(fi_tsend(b.ep, there, size, NULL, b.peer, TAG, CONTEXT(3)));
        OK(fi_trecv(a.ep, back, size, NULL, a.peer, TAG ^ 1, 1, CONTEXT(4)));
        entry = next(a.rx, CONTEXT(4));
        CHECK(entry.flags == (FI_TAGGED | FI_RECV) && entry.tag == TAG && is_pattern(back, size, 1));
        EQUAL(next(b.tx, CONTEXT(3)).flags, FI_TAGGED | FI_SEND);
        free(out), free(there), free(back);
    }
}

/* Sends in the nth way. The odd ways are tagged, those from 6 have data, and 4 to 7 have no entry. */
static ssize_t send_in_way(int way, uint8_t *bytes, size_t size) {
    struct iovec iov[] = {{bytes, 3}, {NULL, 0}, {bytes + 3, size - 3}};
    void *context = CONTEXT(way);
    switch (way) {
    case 0: return fi_sendv(a.ep, iov, NULL, 3, a.peer, context);
    case 1: return fi_tsendv(a.ep, iov, NULL, 3, a.peer, TAG, context);
    case 2: return fi_sendmsg(a.ep, &(struct fi_msg){iov, NULL, 3, a.peer, context, DATA}, FI_INJECT);
    case 3: return fi_tsendmsg(a.ep, &(struct fi_msg_tagged){iov, NULL, 3, a.peer, TAG, 0, context, DATA},
                               FI_INJECT | FI_DELIVERY_COMPLETE);
    case 4: return fi_inject(a.ep, bytes, size, a.peer);
    case 5: return fi_tinject(a.ep, bytes, size, a.peer, TAG);
    case 6: return fi_injectdata(a.ep, bytes, size, DATA, a.peer);
    case 7: return fi_tinjectdata(a.ep, bytes, size, DATA, a.peer, TAG);
    case 8: return fi_senddata(a.ep, bytes, size, NULL, DATA, a.peer, context);
    case 9: return fi_tsenddata(a.ep, bytes, size, NULL, DATA, a.peer, TAG, context);
    case 10: return fi_sendmsg(a.ep, &(struct fi_msg){iov, NULL, 3, a.peer, context, DATA}, FI_REMOTE_CQ_DATA);
    default: return fi_tsendmsg(a.ep, &(struct fi_msg_tagged){iov, NULL, 3, a.peer, TAG, 0, context, DATA},
                                FI_REMOTE_CQ_DATA);
    }
}

static void every_form_carries_its_bytes(void) {
    open_pair((struct wishes){0});
    for (int way = 0; way < 12; way++) {
        int tagged = way % 2, copied = way >= 2 && way < 8, silent = way >= 4 && way < 8, with_data = way >= 6;
        size_t size = copied ? a.info->tx_attr->inject_size : LARGE;
        uint8_t *out = pattern(size, way), *in = malloc(size);
        OK(send_in_way(way, out, size));
        if (copied) memset(out, 0, size);
        struct iovec iov[] = {{in, size / 2}, {in + size / 2, size - size / 2}};
        if (way < 6 && tagged) OK(fi_trecvv(b.ep, iov, NULL, 2, b.peer, TAG, 0, in));
        else if (way < 6) OK(fi_recvv(b.ep, iov, NULL, 2, b.peer, in));
        else if (tagged) OK(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){iov, NULL, 2, b.peer, TAG, 0, in, 0}, 0));
        else OK(fi_recvmsg(b.ep, &(struct fi_msg){iov, NULL, 2, b.peer, in, 0}, 0));
        struct fi_cq_tagged_entry entry = next(b.rx, in);
        EQUAL(entry.flags, FI_RECV | (tagged ? FI_TAGGED : FI_MSG) | (with_data ? FI_REMOTE_CQ_DATA : 0));
        CHECK(entry.len == size && is_pattern(in, size, way) && entry.data == (with_data ? DATA : 0));
        if (!silent) next(a.tx, CONTEXT(way));
        expect_nothing(a.tx);
        free(out), free(in);
    }
}

static void each_format_fills_only_its_own_size(void) {
    const size_t words[] = {[FI_CQ_FORMAT_CONTEXT] = 1, [FI_CQ_FORMAT_MSG] = 3, [FI_CQ_FORMAT_DATA] = 5, [FI_CQ_FORMAT_TAGGED] = 6};
    for (enum fi_cq_format format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
        open_pair((struct wishes){.format = format});
        uint64_t entries[13], in;
        memset(entries, 0xff, sizeof entries);
        for (int n = 0; n < 3; n++) OK(fi_tinjectdata(a.ep, "12345", 5, DATA, a.peer, TAG));
        settle(&a, &b);
        for (int n = 0; n < 3; n++) OK(fi_trecv(b.ep, &in, 8, NULL, b.peer, TAG, 0, CONTEXT(7)));
        EQUAL(fi_cq_read(b.rx, NULL, 0), 0);
        EQUAL(fi_cq_read(b.rx, entries, 2), 2);
        const uint64_t whole[] = {7, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA, 5, (uintptr_t)&in, DATA, TAG};
        for (size_t n = 0; n < 2 * words[format]; n++) EQUAL(entries[n], whole[n % words[format]]);
        EQUAL(entries[2 * words[format]], -1);
        close_node(&a), close_node(&b);
    }
}

static void truncation_is_an_error_entry_of_the_callers_version(void) {
    for (int newest = 0; newest < 2; newest++) {
        uint32_t version = newest ? fi_version() : FI_VERSION(1, 5);
        open_pair((struct wishes){.version = version});
        char in[] = "xxxxx";
        /* From version 1.20 the entry has an eleventh word, the source. */
        union {
            uint64_t words[11];
            struct fi_cq_err_entry entry;
        } error = {.words[10] = 99};
        OK(fi_tinjectdata(a.ep, "1234567", 7, DATA, a.peer, TAG));
        OK(fi_trecv(b.ep, in, 3, NULL, b.peer, 0, ~0ull, CONTEXT(1)));
        EQUAL(fi_cq_sread(b.rx, &error, 1, NULL, PATIENCE), -FI_EAVAIL);
        EQUAL(fi_cq_readerr(b.rx, &error.entry, 0), 1);
        CHECK(error.entry.err == FI_ETRUNC && error.entry.len == 3 && error.entry.olen == 4);
        CHECK(error.entry.tag == TAG && error.entry.data == DATA && !strcmp(in, "123xx"));
        EQUAL(error.words[10], version >= FI_VERSION(1, 20) ? b.peer : 99);
        EQUAL(fi_cq_readerr(b.rx, &error.entry, 0), -FI_EAGAIN);
        close_node(&a), close_node(&b);
    }
}

static void a_source_counts_only_with_directed_receives(void) {
    open_pair((struct wishes){.caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV});
    fi_addr_t self = meet(&b, &b);
    OK(fi_recv(b.ep, NULL, 0, NULL, self, CONTEXT(1)));
    OK(fi_recv(b.ep, NULL, 0, NULL, b.peer, CONTEXT(2)));
    OK(fi_inject(a.ep, NULL, 0, a.peer));
    next(b.rx, CONTEXT(2));
    OK(fi_inject(b.ep, NULL, 0, self));
    next(b.rx, CONTEXT(1));
    struct node plain = open_node((struct wishes){.caps = FI_MSG});
    OK(fi_recv(plain.ep, NULL, 0, NULL, 12345, CONTEXT(3)));
    OK(fi_inject(a.ep, NULL, 0, meet(&a, &plain)));
    next(plain.rx, CONTEXT(3));
    close_node(&plain);
}

static void look(uint64_t tag, void *context, uint64_t flags) {
    OK(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){.addr = b.peer, .tag = tag, .context = context}, flags));
}

static void peek_claim_and_discard(void) {
    open_pair((struct wishes){0});
    struct fi_context first, second;
    uint8_t *out = pattern(LARGE, 1), *in = malloc(LARGE);
    look(TAG, &first, FI_PEEK | FI_CLAIM);
    next_error(b.rx, &first, FI_ENOMSG);
    for (int n = 0; n < 3; n++) OK(fi_tsenddata(a.ep, out, LARGE - n, NULL, DATA, a.peer, TAG, NULL));
    settle(&a, &b);
    look(TAG, &first, FI_PEEK);
    struct fi_cq_tagged_entry entry = next(b.rx, &first);
    CHECK(entry.len == LARGE && entry.tag == TAG && entry.data == DATA && !entry.buf);
    look(TAG, &first, FI_PEEK | FI_CLAIM);
    EQUAL(next(b.rx, &first).len, LARGE);
    look(TAG, &second, FI_PEEK | FI_DISCARD);
    EQUAL(next(b.rx, &second).len, LARGE - 1);
    look(TAG, &second, FI_PEEK | FI_CLAIM);
    EQUAL(next(b.rx, &second).len, LARGE - 2);
    look(0, &second, FI_CLAIM | FI_DISCARD);
    next(b.rx, &second);
    look(TAG, &second, FI_PEEK);
    next_error(b.rx, &second, FI_ENOMSG);
    struct iovec iov = {in, LARGE};
    OK(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){&iov, NULL, 1, 999, 999, 0, &first, 0}, FI_CLAIM));
    CHECK(next(b.rx, &first).len == LARGE && is_pattern(in, LARGE, 1));
    for (int n = 0; n < 3; n++) next(a.tx, NULL);
    free(out), free(in);
}

static void a_receive_is_cancelled_by_its_context(void) {
    open_pair((struct wishes){0});
    for (int round = 0; round < 2; round++) {
        for (int n = 1; n <= 3; n++) OK(fi_trecv(b.ep, NULL, 0, NULL, b.peer, TAG, 0, CONTEXT(n < 3 ? 1 : 2)));
        for (int n = 0; n < 2; n++) {
            OK(fi_cancel(&b.ep->fid, CONTEXT(1)));
            EQUAL(next_error(b.rx, CONTEXT(1), FI_ECANCELED).flags, FI_TAGGED | FI_RECV);
        }
        OK(fi_tinject(a.ep, NULL, 0, a.peer, TAG));
        next(b.rx, CONTEXT(2));
        EQUAL(fi_cancel(&b.ep->fid, CONTEXT(2)), -FI_ENOENT);
        expect_nothing(b.rx);
    }
}

static void a_shared_buffer_is_released_with_its_last_message(void) {
    open_pair((struct wishes){0});
    uint8_t *out = pattern(300, 1), in[1000];
    size_t least = 200, len = sizeof least;
    OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, len));
    OK(fi_getopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &len, &len));
    EQUAL(len, least);
    struct iovec iov = {in, sizeof in};
    struct fi_msg shared = {&iov, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(1), 0};
    OK(fi_recvmsg(b.ep, &shared, FI_MULTI_RECV));
    for (int n = 0; n < 4; n++) OK(fi_inject(a.ep, out, 300, a.peer));
    uint8_t *end = in;
    for (int n = 0; n < 4; n++) {
        if (n == 3) OK(fi_recvmsg(b.ep, &shared, FI_MULTI_RECV)), end = in;
        struct fi_cq_tagged_entry entry = next(b.rx, CONTEXT(1));
        EQUAL(entry.flags, FI_MSG | FI_RECV | (n == 2 ? FI_MULTI_RECV : 0));
        CHECK((uint8_t *)entry.buf >= end && entry.len == 300 && is_pattern(entry.buf, 300, 1));
        end = (uint8_t *)entry.buf + 300;
    }
    OK(fi_cancel(&b.ep->fid, CONTEXT(1)));
    CHECK(next_error(b.rx, CONTEXT(1), FI_ECANCELED).flags & FI_MULTI_RECV);
    free(out);
}

static void selective_completion_reports_what_is_asked_and_all_errors(void) {
    open_pair((struct wishes){.queue_flags = FI_SELECTIVE_COMPLETION});
    char in[2];
    OK(fi_recv(b.ep, in, 2, NULL, b.peer, CONTEXT(1)));
    OK(fi_recv(b.ep, in, 1, NULL, b.peer, CONTEXT(2)));
    OK(fi_send(a.ep, "1", 2, NULL, a.peer, CONTEXT(3)));
    uint64_t flags = FI_TRANSMIT | FI_COMPLETION;
    OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &flags));
    OK(fi_send(a.ep, "2", 2, NULL, a.peer, CONTEXT(4)));
    OK(fi_sendmsg(a.ep, &(struct fi_msg){.addr = a.peer, .context = CONTEXT(5)}, 0));
    next_error(b.rx, CONTEXT(2), FI_ETRUNC);
    next(a.tx, CONTEXT(4));
    expect_nothing(a.tx), expect_nothing(b.rx);
}

static void a_send_completes_at_the_level_asked_for(void) {
    open_pair((struct wishes){.tx_flags = FI_DELIVERY_COMPLETE});
    struct fi_msg_tagged message = {.addr = a.peer, .tag = 1, .context = CONTEXT(1)};
    OK(fi_tsendmsg(a.ep, &message, FI_MATCH_COMPLETE));
    OK(fi_tsend(a.ep, NULL, 0, NULL, a.peer, 2, CONTEXT(2)));
    next(a.tx, CONTEXT(2));
    look(2, NULL, FI_PEEK);
    next(b.rx, NULL);
    settle(&b, &a);
    expect_nothing(a.tx);
    OK(fi_trecv(b.ep, NULL, 0, NULL, b.peer, 1, 0, NULL));
    next(a.tx, CONTEXT(1));
}

const struct test_case MESSAGE_CASES[] = {
    CASE(ping_pong),
    CASE(every_form_carries_its_bytes),
    CASE(each_format_fills_only_its_own_size),
    CASE(truncation_is_an_error_entry_of_the_callers_version),
    CASE(a_source_counts_only_with_directed_receives),
    CASE(peek_claim_and_discard),
    CASE(a_receive_is_cancelled_by_its_context),
    CASE(a_shared_buffer_is_released_with_its_last_message),
    CASE(selective_completion_reports_what_is_asked_and_all_errors),
    CASE(a_send_completes_at_the_level_asked_for),
    {0},
};
