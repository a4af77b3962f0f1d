// Accelerator 1 writes to accelerator 2 through the transmitter under test, and reads everything back. A flitwise link
// partner plays each accelerator.
//
//   near TL --> dl_tx --> DL monitor --> far TL
//      ^-----------------------------------'
module bench;
  import flitwise_pkg::*;

  localparam int WRITES = 2000;

  logic clk = 0, rst = 1;
  logic [511:0] tl_flit;
  logic [1:0] tl_message_bits;
  logic tl_valid = 0, tl_ready, word_valid = 0, word_ready, dl_valid;
  logic [5119:0] dl_flit;
  dl_tx dut (.dl_word(32'h7A120100), .rx_last_seq(9'd511), .*);  // the word says that the TL runs at full rate

  initial forever #1 clk = !clk;

  chandle near = flitwise_made(flitwise_partner_new("ualink-tl", "", 1));
  chandle far = flitwise_made(flitwise_partner_new("ualink-tl", "", 2));
  chandle monitor = flitwise_made(flitwise_monitor_new("ualink-dl", "", FLITWISE_FROM_RESET));

  flitwise_bytes bytes;
  int bits, pause = 0;
  bit [513:0] expected[$];

  always @(posedge clk) begin
    if (tl_valid && tl_ready) expected.push_back({tl_message_bits, tl_flit});
    if (!tl_valid || tl_ready) begin
      tl_valid <= 0;
      // Short gaps leave slots empty. Long ones leave a flit with only a carry, and then NOPs.
      if (pause > 0) pause--;
      else if ($urandom_range(99) == 0) pause = 60;
      else if ($urandom_range(7) != 0) begin
        tl_valid <= flitwise_ok(flitwise_partner_tick(near, bytes, FLITWISE_CAPACITY, bits)) > 0;
        {tl_message_bits, tl_flit} <= {bits[1:0], bytes[511:0]};
      end
    end
    if (!word_valid || word_ready) word_valid <= $urandom_range(31) == 0;
    if (dl_valid && !rst) check();
    if (flitwise_ok(flitwise_partner_tick(far, bytes, FLITWISE_CAPACITY, bits)) > 0)
      void'(flitwise_ok(flitwise_partner_receive(near, bytes, 64, bits)));
  end

  // Checks the DL flit against the rules, compares its TL flits with those that went in, and delivers them.
  function automatic void check();
    bit [511:0] flit;
    if (flitwise_ok(flitwise_monitor_observe(monitor, FLITWISE_NEAR, flitwise_bytes'(dl_flit), 640)) > 0)
      $fatal(1, "%s", flitwise_monitor_text(monitor));
    for (int index = 0; flitwise_ok(flitwise_monitor_tl_flit(monitor, index, flit, bits)) > 0; index++) begin
      bit [513:0] wanted = expected.pop_front();
      if ({bits[1:0], flit} != wanted)
        $fatal(1, "%s\nits TL flit %0d is %h\n    but should be %h", flitwise_monitor_text(monitor), index,
               {bits[1:0], flit}, wanted);
      void'(flitwise_ok(flitwise_partner_receive(far, flitwise_bytes'(flit), 64, bits)));
    end
  endfunction

  bit [2047:0] written[WRITES];
  int sizes[WRITES];
  int block_of[int];  // the block that each outstanding tag belongs to

  // Waits until at most `until_outstanding` requests are unanswered, and checks the responses that have arrived.
  task automatic take_responses(int until_outstanding);
    flitwise_transaction response;
    flitwise_bytes data;
    while (flitwise_ok(flitwise_partner_outstanding(near)) > until_outstanding) @(negedge clk);
    while (flitwise_ok(flitwise_partner_poll(near, response, data)) > 0) begin
      int block = block_of[response.tag];
      if (response.status != 0 || response.source != 2) $fatal(1, "block %0d has the response %p", block, response);
      if (response.kind == FLITWISE_READ_RESPONSE) begin
        if (response.length != sizes[block] || (data[2047:0] ^ written[block]) << 8 * (256 - sizes[block]) != 0)
          $fatal(1, "block %0d reads back wrong", block);
        sizes[block] = 0;
      end
    end
  endtask

  initial begin
    repeat (2) @(negedge clk);
    rst = 0;
    foreach (written[block]) begin
      for (int word = 0; word < 64; word++) written[block][32*word+:32] = $urandom;
      sizes[block] = $urandom_range(1, 256);
      take_responses(32);
      block_of[flitwise_ok(
          flitwise_partner_write(near, 2, 256 * block, flitwise_bytes'(written[block]), sizes[block]))] = block;
    end
    take_responses(0);
    foreach (written[block]) begin
      take_responses(32);
      block_of[flitwise_ok(flitwise_partner_read(near, 2, 256 * block, sizes[block]))] = block;
    end
    take_responses(0);
    if (sizes.sum() != 0) $fatal(1, "not every block was read back");
    $display("%s\nPASSED", flitwise_monitor_summary(monitor));
    $finish;
  end

  initial #1_000_000 $fatal(1, "the traffic has stopped");

endmodule
