// flitwise's checker and link partner through DPI-C. flitwise.h says what each function does.
// verilator lint_off UNUSEDPARAM
package flitwise_pkg;

  localparam int FLITWISE_ERROR = -1, FLITWISE_DEFECT = -2;
  localparam int FLITWISE_NEAR = 0, FLITWISE_FAR = 1;
  localparam int FLITWISE_FROM_RESET = 1, FLITWISE_MID_STREAM = 2, FLITWISE_LOSSY = 4, FLITWISE_OPAQUE = 8;
  localparam int FLITWISE_CORRUPT = 0, FLITWISE_FLIP = 1, FLITWISE_DROP = 2, FLITWISE_DUPLICATE = 3, FLITWISE_POISON = 4;
  localparam int FLITWISE_READ = 0, FLITWISE_WRITE = 1, FLITWISE_ATOMIC = 2, FLITWISE_ATOMIC_NO_RETURN = 3;
  localparam int FLITWISE_MESSAGE = 4, FLITWISE_FLUSH = 5, FLITWISE_VENDOR = 6;
  localparam int FLITWISE_READ_RESPONSE = 7, FLITWISE_WRITE_RESPONSE = 8;

  // Byte i is bits 8i+7 to 8i. Bytes past a result's length are undefined. No length or capacity may be above this one.
  localparam int FLITWISE_CAPACITY = 8192;
  typedef bit [8*FLITWISE_CAPACITY-1:0] flitwise_bytes;

  // A packed struct has its last member at the lowest address, so this lists the C struct's members in reverse.
  typedef struct packed {
    bit [255:0] enables;
    int reserved, atomic_operator, length, poisoned, status, size, tag, destination, source, kind;
    longint unsigned address;
  } flitwise_transaction;

  import "DPI-C" function string flitwise_error();
  import "DPI-C" function int flitwise_seal(string layer, inout flitwise_bytes bytes, input int length);
  import "DPI-C" function int flitwise_rs544_correct(inout bit [5439:0] codeword);

  import "DPI-C" function chandle flitwise_monitor_new(string layer, string scenario = "", int flags = 0);
  import "DPI-C" function void flitwise_monitor_free(chandle monitor);
  import "DPI-C" function int flitwise_monitor_observe(
    chandle monitor, int side, flitwise_bytes bytes, int length, int message_bits = 0);
  import "DPI-C" function int flitwise_monitor_reset(chandle monitor, int side);
  import "DPI-C" function string flitwise_monitor_text(chandle monitor);
  import "DPI-C" function string flitwise_monitor_json(chandle monitor);
  import "DPI-C" function string flitwise_monitor_rule(chandle monitor, int index);
  import "DPI-C" function int flitwise_monitor_transaction(
    chandle monitor, int index, output flitwise_transaction transaction, output flitwise_bytes data,
    input int capacity = FLITWISE_CAPACITY);
  import "DPI-C" function int flitwise_monitor_tl_flit(
    chandle monitor, int index, output bit [511:0] flit, output int message_bits);
  import "DPI-C" function string flitwise_monitor_summary(chandle monitor);
  import "DPI-C" function int flitwise_monitor_passed(chandle monitor);

  import "DPI-C" function chandle flitwise_partner_new(string layer, string scenario, int id);
  import "DPI-C" function void flitwise_partner_free(chandle partner);
  import "DPI-C" function int flitwise_partner_tick(
    chandle partner, output flitwise_bytes bytes, input int capacity, output int message_bits);
  import "DPI-C" function int flitwise_partner_receive(
    chandle partner, flitwise_bytes bytes, int length, int message_bits = 0);
  import "DPI-C" function int flitwise_partner_read(chandle partner, int target, longint unsigned address, int size);
  import "DPI-C" function int flitwise_partner_write(
    chandle partner, int target, longint unsigned address, flitwise_bytes data, int size);
  import "DPI-C" function int flitwise_partner_fetch_add(
    chandle partner, int target, longint unsigned address, longint unsigned value);
  import "DPI-C" function int flitwise_partner_poll(
    chandle partner, output flitwise_transaction response, output flitwise_bytes data,
    input int capacity = FLITWISE_CAPACITY);
  import "DPI-C" function int flitwise_partner_outstanding(chandle partner);
  import "DPI-C" function int flitwise_partner_peek(
    chandle partner, longint unsigned address, output flitwise_bytes data, input int size);
  import "DPI-C" function int flitwise_partner_poke(
    chandle partner, longint unsigned address, flitwise_bytes data, int size);
  import "DPI-C" function int flitwise_partner_inject(chandle partner, int fault, int bit_number = 0);

  // These two functions pass a result on, or end the simulation with flitwise's message if the call has failed.
  function automatic int flitwise_ok(int status);
    if (status < 0) $fatal(1, "%s", flitwise_error());
    return status;
  endfunction

  function automatic chandle flitwise_made(chandle handle);
    if (handle == null) $fatal(1, "%s", flitwise_error());
    return handle;
  endfunction

endpackage
// verilator lint_on UNUSEDPARAM
