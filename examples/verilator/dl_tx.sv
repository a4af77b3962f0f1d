// The packing, flit header and CRC of a UALink 200G DL transmitter (UALink 1.0, sections 6.3 and 6.6).
// It has no replay buffer, link states or pacing. A DL flit takes ten cycles: two slots in each of five segments.
//
// Define BUG_CRC or BUG_CARRY to plant a bug.
module dl_tx (
    input  logic          clk,
    input  logic          rst,
    input  logic [ 511:0] tl_flit,
    input  logic [   1:0] tl_message_bits,
    input  logic          tl_valid,
    output logic          tl_ready,
    input  logic [  31:0] dl_word,  // a DL message
    input  logic          word_valid,
    output logic          word_ready,
    input  logic [   8:0] rx_last_seq,  // the last sequence number that this port's receiver has accepted
    output logic [5119:0] dl_flit,
    output logic          dl_valid
);

  logic [2:0] segment;
  logic slot;
  wire [5:0] sectors = segment == 4 ? 30 : segment == 3 ? 31 : 32;

  // `window` holds the segment's sectors so far, and the overhang of its last TL flit, which is the next segment's
  // carry. `filled`, `reached` and `flagged` are the next values of `window`, `position` and `header`.
  logic [48*32-1:0] window, filled;
  logic [5:0] position, reached;
  logic [7:0] header, flagged;

  assign word_ready = !rst && slot == 0;
  assign tl_ready   = !rst && (slot == 0 || position < sectors);

  always_comb begin
    filled = window;
    reached = position;
    flagged = header;
    if (word_valid && word_ready) begin
`ifdef BUG_CARRY
      filled = window | 1536'(dl_word) << 32 * position;
`else
      filled = {window[47*32-1:0], dl_word};
`endif
      reached += 1;
      flagged[0] = 1;
    end
    if (tl_valid && tl_ready) begin
      filled |= 1536'(tl_flit) << 32 * reached;
      reached += 16;
      if (slot == 0) flagged[4:2] = {1'b1, tl_message_bits};
      else flagged[7:5] = {1'b1, tl_message_bits};
    end else if (tl_ready) begin
      reached = slot == 0 ? 16 : sectors;
    end
  end

  logic [627:0][7:0] payload;
  logic [4:0][7:0] headers;
  logic began_with_carry, is_packed;

  always_ff @(posedge clk) begin
    window <= filled;
    position <= reached;
    header <= flagged;
    slot <= !slot;
    is_packed <= segment == 4 && slot == 1;
    if (segment == 0 && slot == 0) began_with_carry <= position != 0;
    if (slot == 1) begin
      case (segment)
        0: payload[0+:128] <= filled[1023:0];
        1: payload[128+:128] <= filled[1023:0];
        2: payload[256+:128] <= filled[1023:0];
        3: payload[384+:124] <= filled[991:0];
        default: payload[508+:120] <= filled[959:0];
      endcase
      headers[segment] <= flagged;
      window <= filled >> 32 * sectors;
      position <= reached - sectors;
      header <= 8'h00;
      segment <= segment == 4 ? 0 : segment + 1;
    end
    if (rst) {segment, slot, window, position, header, is_packed} <= '0;
  end

  // Sequence numbers run from 1 to 511, and a NOP repeats the last one. Every seventh header carries the whole number,
  // and the others carry an Ack.
  logic [8:0] last_seq;
  logic [2:0] until_explicit;
  wire is_payload = began_with_carry || headers != 0;
  wire [8:0] seq = !is_payload ? last_seq : last_seq == 511 ? 1 : last_seq + 1;
  wire [23:0] flit_header = until_explicit == 1 ? {3'b000, is_payload, 3'b000, seq, 8'h00}
                                                : {3'b010, is_payload, rx_last_seq, seq[2:0], 8'h00};

  // The flit is laid out as in Figure 6-4, from byte 639 down. The headers split seven sectors.
  wire [639:0][7:0] unsealed = {
    32'h0, payload[616+:8], payload[627], flit_header, payload[572+:44],
    headers[4], payload[624+:3], payload[448+:124],
    headers[3], payload[445+:3], payload[384+:60], payload[381+:3], payload[444], payload[320+:60],
    headers[2], payload[318+:2], payload[380], payload[256+:60], payload[254+:2], payload[316+:2], payload[192+:60],
    headers[1], payload[191], payload[252+:2], payload[128+:60], payload[127], payload[188+:3], payload[64+:60],
    headers[0], payload[124+:3], payload[0+:64]
  };

`ifdef BUG_CRC
  localparam int COVERED = 636;
`else
  localparam int COVERED = 640;
`endif

  // Bit 0 of the result is the coefficient of x^0, which goes out first.
  function automatic logic [31:0] crc(logic [5119:0] bits);
    logic [31:0] remainder = '1;
    for (int i = 0; i < 8 * COVERED; i++) remainder = remainder << 1 ^ (remainder[31] != bits[i] ? 32'h04C11DB7 : 0);
    return ~remainder;
  endfunction

  always_ff @(posedge clk) begin
    dl_valid <= is_packed;
    if (is_packed) begin
      dl_flit <= {crc(unsealed), unsealed[635:0]};
      last_seq <= seq;
      until_explicit <= until_explicit == 1 ? 7 : until_explicit - 1;
    end
    if (rst) begin
      dl_valid <= 1'b0;
      last_seq <= 9'd511;
      until_explicit <= 3'd7;
    end
  end

endmodule
