// Two link partners exchange transactions while a monitor watches. One flit or frame is corrupted, and is replayed.
//
//   cargo build -p flitwise-c --profile bindings
//   cc examples/link.c -Ibindings/c/include target/bindings/libflitwise.a -lm -o link && ./link ualink-dl
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "flitwise.h"

// Returns the status of a call, or prints the error and exits if the call failed.
static int ok(int status) {
    if (status < 0) {
        fprintf(stderr, "%s\n", flitwise_error());
        exit(2);
    }
    return status;
}

// Clocks both ends until the first has a response.
static void await(flitwise_partner *ends[2], flitwise_monitor *monitor, flitwise_transaction *response, uint8_t *data) {
    for (int cycle = 0; !ok(flitwise_partner_poll(ends[0], response, data, 256)); cycle++) {
        if (cycle == 1000000) {
            fprintf(stderr, "there is no response\n");
            exit(1);
        }
        for (int side = FLITWISE_NEAR; side <= FLITWISE_FAR; side++) {
            uint8_t bytes[8192];
            int bits;
            int length = ok(flitwise_partner_tick(ends[side], bytes, sizeof bytes, &bits));
            if (length == 0) continue;
            int broken = ok(flitwise_monitor_observe(monitor, side, bytes, length, bits));
            for (int index = 0; index < broken; index++) printf("broken: %s\n", flitwise_monitor_rule(monitor, index));
            ok(flitwise_partner_receive(ends[1 - side], bytes, length, bits));
        }
    }
}

int main(int count, char **arguments) {
    const char *layer = count > 1 ? arguments[1] : "ualink-dl";
    flitwise_partner *ends[2] = {flitwise_partner_new(layer, NULL, 1), flitwise_partner_new(layer, NULL, 2)};
    flitwise_monitor *monitor = flitwise_monitor_new(layer, NULL, FLITWISE_FROM_RESET);
    if (!ends[0] || !ends[1] || !monitor) ok(FLITWISE_ERROR);

    flitwise_transaction response;
    uint8_t data[256];
    ok(flitwise_partner_write(ends[0], 2, 0x1000, (const uint8_t *)"hello, accelerator 2", 20));
    await(ends, monitor, &response, data);

    // The transaction layer has no replay, so it could not recover from the corruption.
    if (strcmp(layer, "ualink-tl") != 0) ok(flitwise_partner_inject(ends[0], FLITWISE_CORRUPT, 0));
    ok(flitwise_partner_read(ends[0], 2, 0x1000, 20));
    await(ends, monitor, &response, data);
    printf("read: %.*s\n%s\n", response.length, data, flitwise_monitor_summary(monitor));

    flitwise_monitor_free(monitor);
    flitwise_partner_free(ends[0]);
    flitwise_partner_free(ends[1]);
    return 0;
}
