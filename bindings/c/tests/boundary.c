// Calls every function of the header, with good and bad arguments. tests/python/test_hardware.py runs this program
// under valgrind.
#include <assert.h>
#include <string.h>

#include "flitwise.h"

#define SAYS(text) assert(strstr(flitwise_error(), text))
#define REFUSED(call, text) (assert((call) == FLITWISE_ERROR), SAYS(text))

// An explicit NOP with number 511, whose CRC was computed independently of flitwise.
static void codecs(void) {
    uint8_t flit[640] = {[625] = 0xFF, 0x01}, codeword[680] = {1, 2, 3}, corrupted[680];
    assert(flitwise_seal("ualink-dl", flit, 640) == 0 && !memcmp(flit + 636, "\x53\xD4\x78\x64", 4));
    REFUSED(flitwise_seal("ualink-dl", flit, 639), "639 bytes");
    REFUSED(flitwise_seal("ualink-dl", flit, -1), "the length cannot be -1");
    REFUSED(flitwise_seal(NULL, flit, 640), "the layer is NULL");
    REFUSED(flitwise_seal("\xff", flit, 640), "UTF-8");
    REFUSED(flitwise_rs544_correct(NULL), "NULL");

    assert(flitwise_seal("rs544", codeword, 680) == 0);
    for (int errors = 15; errors <= 16; errors++) {
        memcpy(corrupted, codeword, 680);
        for (int at = 0; at < errors; at++) corrupted[5 * at] ^= 1;
        assert(flitwise_rs544_correct(corrupted) == errors && !memcmp(corrupted, codeword, 680) == (errors == 15));
    }
}

static void monitor(void) {
    assert(!flitwise_monitor_new("ualink-xl", NULL, 0));
    SAYS("ualink-dl");
    assert(!flitwise_monitor_new("sue", "[sue", 0));
    SAYS("help");
    assert(!flitwise_monitor_new("sue", NULL, FLITWISE_FROM_RESET | FLITWISE_MID_STREAM));
    SAYS("flags");
    assert(!*flitwise_monitor_text(NULL));
    SAYS("the handle is NULL");
    flitwise_monitor_free(NULL);

    // Payload flit 1, with one TL flit of the bytes 0 to 63.
    uint8_t flit[640] = {[67] = 0x10, [625] = 0x01, 0x10, [636] = 0xCF, 0xA0, 0x05, 0x09}, inner[64];
    for (int at = 0; at < 64; at++) flit[at] = at;
    flitwise_monitor *checker = flitwise_monitor_new("ualink-dl", "", FLITWISE_OPAQUE | FLITWISE_FROM_RESET);
    int bits = -1;
    assert(flitwise_monitor_tl_flit(checker, 0, inner, NULL) == 0);
    assert(flitwise_monitor_observe(checker, FLITWISE_NEAR, flit, 640, 0) == 0);
    assert(flitwise_monitor_tl_flit(checker, 0, inner, &bits) == 1 && bits == 0 && !memcmp(inner, flit, 64));
    assert(flitwise_monitor_tl_flit(checker, 1, inner, NULL) == 0 && *flitwise_monitor_json(checker) == '{');
    assert(!*flitwise_monitor_rule(checker, 0));
    SAYS("index");
    REFUSED(flitwise_monitor_observe(checker, 2, flit, 640, 0), "the side cannot be 2");
    REFUSED(flitwise_monitor_observe(checker, FLITWISE_NEAR, flit, 640, 1), "message bits");

    assert(flitwise_monitor_reset(checker, FLITWISE_NEAR) == 0);
    assert(flitwise_monitor_observe(checker, FLITWISE_NEAR, flit, 640, 0) == 0);
    assert(flitwise_monitor_observe(checker, FLITWISE_NEAR, flit, 640, 0) == 1);
    assert(strstr(flitwise_monitor_text(checker), flitwise_monitor_rule(checker, 0)));
    assert(strstr(flitwise_monitor_summary(checker), "3 flits") && strstr(flitwise_monitor_summary(checker), "1 violation"));
    assert(flitwise_monitor_passed(checker) == 0 && flitwise_monitor_passed(NULL) == FLITWISE_ERROR);
    flitwise_monitor_free(checker);
}

static void partner(void) {
    assert(!flitwise_partner_new("sue", NULL, 1024));
    SAYS("no accelerator 1024");
    REFUSED(flitwise_partner_outstanding(NULL), "NULL");
    flitwise_partner_free(NULL);

    flitwise_partner *ends[2] = {flitwise_partner_new("ualink-tl", NULL, 1), flitwise_partner_new("ualink-tl", NULL, 2)};
    flitwise_monitor *checker = flitwise_monitor_new("ualink-tl", NULL, FLITWISE_FROM_RESET);
    uint8_t flit[64], word[8] = {40};
    REFUSED(flitwise_partner_read(ends[0], 2, 0xF0, 32), "not one transaction");
    REFUSED(flitwise_partner_write(ends[0], 2, UINT64_MAX, word, 8), "out of range");
    REFUSED(flitwise_partner_inject(ends[0], 5, 0), "the fault cannot be 5");
    assert(flitwise_partner_poke(ends[1], 0x100, word, 8) == 0);
    int tag = flitwise_partner_fetch_add(ends[0], 2, 0x100, 2), bits, length;

    flitwise_transaction seen = {.atomic_operator = 99}, response;
    for (int cycle = 0; cycle < 100000 && flitwise_partner_outstanding(ends[0]); cycle++) {
        int side = cycle % 2;
        // A flit that does not fit is kept for the next call.
        if (flitwise_partner_tick(ends[side], flit, 63, NULL) == 0) continue;
        assert((length = flitwise_partner_tick(ends[side], flit, 64, &bits)) == 64);
        assert(flitwise_monitor_observe(checker, side, flit, length, bits) == 0);
        if (side == FLITWISE_NEAR) flitwise_monitor_transaction(checker, 0, &seen, NULL, 0);
        assert(flitwise_partner_receive(ends[1 - side], flit, length, bits) == 0);
    }
    assert(seen.kind == FLITWISE_ATOMIC && seen.address == 0x100 && seen.source == 1 && seen.destination == 2);
    assert(seen.tag == tag && seen.size == 8 && seen.status == -1 && seen.atomic_operator == 0);
    REFUSED(flitwise_partner_poll(ends[0], &response, word, 7), "8 bytes do not fit");
    assert(flitwise_partner_poll(ends[0], &response, word, 8) == 1 && response.tag == tag && word[0] == 40);
    assert(response.atomic_operator == -1 && flitwise_monitor_passed(checker) == 1);
    assert(flitwise_partner_poll(ends[0], NULL, NULL, 0) == 0);
    assert(flitwise_partner_peek(ends[1], 0x100, word, 8) == 0 && word[0] == 42);
    flitwise_monitor_free(checker);
    flitwise_partner_free(ends[0]);
    flitwise_partner_free(ends[1]);
}

int main(void) {
    codecs();
    monitor();
    partner();
}
