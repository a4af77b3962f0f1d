// flitwise's checker and link partner. cbindgen makes this file from bindings/c/src.
//
// A function that fails returns a negative status, a NULL handle or empty text, and flitwise_error() says why. A NULL
// argument is such a failure, unless the function's comment allows it. Any other pointer must be valid: text ends in a
// zero, a buffer has the length given, and a handle has not been freed. Only one thread at a time may use a handle.
// Text that a function returns for a handle is valid until the same function is called on that handle again.

#ifndef FLITWISE_H
#define FLITWISE_H

#include <stdint.h>

// A status: the call was refused. It has changed nothing, unless a link partner has failed.
#define FLITWISE_ERROR -1

// A status: the call has hit a defect in flitwise. The handle must be freed, and not used again.
#define FLITWISE_DEFECT -2

// A side: the near end of a link.
#define FLITWISE_NEAR 0

// A side: the far end of a link.
#define FLITWISE_FAR 1

// A flag: the stream begins with the first thing that each end sent, so every rule is judged.
#define FLITWISE_FROM_RESET 1

// A flag: the stream may begin anywhere, so the monitor must first find the framing.
#define FLITWISE_MID_STREAM 2

// A flag: bit errors and lost transactions are to be expected, and break no rule.
#define FLITWISE_LOSSY 4

// A flag: the TL flits in UALink's DL flits may be any bytes.
#define FLITWISE_OPAQUE 8

// A fault: corrupts more bytes than the flit's own FEC, if it has one, can correct.
#define FLITWISE_CORRUPT 0

// A fault: inverts one bit.
#define FLITWISE_FLIP 1

// A fault: does not send the flit or frame.
#define FLITWISE_DROP 2

// A fault: sends the flit or frame twice.
#define FLITWISE_DUPLICATE 3

// A fault of UALink: poisons the last beat of the next request or response that has data.
#define FLITWISE_POISON 4

// The kinds of transaction.
#define FLITWISE_READ 0

#define FLITWISE_WRITE 1

#define FLITWISE_ATOMIC 2

#define FLITWISE_ATOMIC_NO_RETURN 3

#define FLITWISE_MESSAGE 4

#define FLITWISE_FLUSH 5

#define FLITWISE_VENDOR 6

#define FLITWISE_READ_RESPONSE 7

#define FLITWISE_WRITE_RESPONSE 8

// Decodes and checks the flits or frames of one link, in one direction or both.
typedef struct flitwise_monitor flitwise_monitor;

// One port of an accelerator. It answers requests from its own memory, and issues the requests that it is given.
typedef struct flitwise_partner flitwise_partner;

// A whole request or response. A field has all its bits set if the wire format leaves it out, or the stream has not
// shown it.
typedef struct {
  // The address of a request's first byte.
  uint64_t address;
  int32_t kind;
  int32_t source;
  int32_t destination;
  int32_t tag;
  // The number of bytes that a request accesses, or that a response carries.
  int32_t size;
  // The status of a response, in its protocol's encoding. Zero is success.
  int32_t status;
  int32_t poisoned;
  // The length of the transaction's data.
  int32_t length;
  // The operator of an atomic: 0 add, 1 swap, 2 compare-and-swap, 3 and, 4 or, 5 xor, 6 min, 7 max, 8 unsigned min,
  // 9 unsigned max.
  int32_t atomic_operator;
  // Always zero.
  int32_t reserved;
  // Bit i % 8 of byte i / 8 is clear if a write leaves out its byte i.
  uint8_t enables[32];
} flitwise_transaction;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Returns the message of this thread's latest failure. The text is valid until the thread's next failure.
const char *flitwise_error(void);

// Fills in the check bytes of a DL flit or an RS(544,514) codeword, or the FCS of a frame. Returns 0.
int flitwise_seal(const char *layer, uint8_t *bytes, int length);

// Corrects the 680 bytes of an RS(544,514) codeword, and returns how many symbols were wrong. If too many were, it
// returns 16 and changes nothing.
int flitwise_rs544_correct(uint8_t *codeword);

// Makes a monitor. `layer` is as for `flitwise check --layer`. `scenario` is TOML text with the protocol's settings,
// or NULL.
flitwise_monitor *flitwise_monitor_new(const char *layer, const char *scenario, int flags);

// Frees a monitor. NULL is allowed.
void flitwise_monitor_free(flitwise_monitor *monitor);

// Takes the next flit or frame that `side` has sent, with byte 0 first, and returns how many rules it breaks.
// `message_bits` is for a TL flit, and bit 0 belongs to the lower half-flit.
int flitwise_monitor_observe(flitwise_monitor *monitor, int side, const uint8_t *bytes, int length, int message_bits);

// Tells the monitor that an end has been reset, as it is after its link has been down. Returns 0.
int flitwise_monitor_reset(flitwise_monitor *monitor, int side);

// Returns the latest flit or frame as `flitwise decode` prints it, with the rules that it breaks.
const char *flitwise_monitor_text(flitwise_monitor *monitor);

// Returns the latest flit or frame as `flitwise decode --json` prints it.
const char *flitwise_monitor_json(flitwise_monitor *monitor);

// Returns the name of a rule that the latest flit or frame breaks, such as `dl.crc`. `index` counts from 0.
const char *flitwise_monitor_rule(flitwise_monitor *monitor, int index);

// Gets one of the transactions that the latest flit or frame completes. `index` counts from 0. Returns 1, or 0 if
// there are no more. `transaction` and `data` may be NULL.
int flitwise_monitor_transaction(flitwise_monitor *monitor,
                                 int index,
                                 flitwise_transaction *transaction,
                                 uint8_t *data,
                                 int capacity);

// Gets one of the 64-byte TL flits that the latest DL flit completes. `index` counts from 0. Returns 1, or 0 if there
// are no more. `message_bits` may be NULL.
int flitwise_monitor_tl_flit(flitwise_monitor *monitor, int index, uint8_t *flit, int *message_bits);

// Returns the verdict on everything that the monitor has observed, as `flitwise check` prints it.
const char *flitwise_monitor_summary(flitwise_monitor *monitor);

// Returns 1 if `flitwise check` would pass everything that the monitor has observed, and otherwise 0.
int flitwise_monitor_passed(flitwise_monitor *monitor);

// Makes a port of accelerator `id`. `layer` and `scenario` are as for a monitor.
flitwise_partner *flitwise_partner_new(const char *layer, const char *scenario, int id);

// Frees a partner. NULL is allowed.
void flitwise_partner_free(flitwise_partner *partner);

// Advances the port by one clock cycle, which is the time of one flit, or on Ethernet of 64 bytes. Returns the length
// of the flit or frame that it sends, or 0. One that does not fit in `bytes` is kept for the next call. `message_bits`
// may be NULL.
int flitwise_partner_tick(flitwise_partner *partner, uint8_t *bytes, int capacity, int *message_bits);

// Takes a flit or frame from the other end, and returns 0. Damage is handled as hardware would handle it. The call
// fails on an error that would bring the link down.
int flitwise_partner_receive(flitwise_partner *partner, const uint8_t *bytes, int length, int message_bits);

// Queues a read that fits in one transaction, and returns its tag.
int flitwise_partner_read(flitwise_partner *partner, int target, uint64_t address, int size);

// Queues a write that fits in one transaction, and returns its tag.
int flitwise_partner_write(flitwise_partner *partner, int target, uint64_t address, const uint8_t *data, int size);

// Queues an atomic that adds to eight aligned bytes, and returns its tag. The response has their old value.
int flitwise_partner_fetch_add(flitwise_partner *partner, int target, uint64_t address, uint64_t value);

// Gets the next response to one of the port's requests, with only the bytes that were asked for. Returns 1, or 0 if
// there is none. `response` and `data` may be NULL.
int flitwise_partner_poll(flitwise_partner *partner, flitwise_transaction *response, uint8_t *data, int capacity);

// Returns how many of the port's requests wait for a response.
int flitwise_partner_outstanding(flitwise_partner *partner);

// Reads the port's memory directly, and returns 0. The memory starts as zeros.
int flitwise_partner_peek(flitwise_partner *partner, uint64_t address, uint8_t *data, int size);

// Writes the port's memory directly, and returns 0.
int flitwise_partner_poke(flitwise_partner *partner, uint64_t address, const uint8_t *data, int size);

// Queues a fault for the next flit or frame that has a payload, and returns 0. `bit` is the bit that FLITWISE_FLIP
// inverts, counted from bit 0 of byte 0.
int flitwise_partner_inject(flitwise_partner *partner, int fault, int bit);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FLITWISE_H */
