// One register stage of an AXI4-Stream that is eight bytes wide. `corrupt` inverts one bit of each beat.
module pipe (
    input  logic        clk, rst, corrupt,
    input  logic [63:0] in_data,
    input  logic [ 7:0] in_keep,
    input  logic        in_last, in_valid, out_ready,
    output logic [63:0] out_data,
    output logic [ 7:0] out_keep,
    output logic        out_last, out_valid, in_ready
);
  assign in_ready = !rst && (!out_valid || out_ready);

  always_ff @(posedge clk) begin
    if (in_ready) {out_data, out_keep, out_last, out_valid} <= {in_data ^ 64'(corrupt), in_keep, in_last, in_valid};
    if (rst) out_valid <= 0;
  end
endmodule
