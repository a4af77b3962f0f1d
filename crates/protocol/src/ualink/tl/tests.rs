//! The decoder is tested against the specification's exact layouts. The packer's choices are this model's own, so it is
//! tested for legality and efficiency.

mod decoding;
mod packing;

use arbitrary_int::prelude::*;

use super::*;
use crate::ualink::credits::Credits;
use crate::ualink::upli::{Command, Request, Response};

fn config(role: Role) -> Config {
    let buffers = Credits::split(Amount::new(256, 256), 4, 1);
    Config {
        wire: true,
        role,
        buffers,
        shared_data_buffers: false,
        address_cache: true,
        compress_responses: true,
        authenticated: false,
        terminates_auth_tags: false,
    }
}

/// Returns a request from accelerator 0x011 to accelerator 0x201. A size of 0 `bytes` stands for 256.
fn request(command: Command, address: u64, bytes: u8, tag: u16) -> Request {
    let size = if bytes == 0 { 256 } else { u16::from(bytes) };
    Request::default()
        .with_cmd(u6::new(command.0))
        .with_source(u10::new(0x011))
        .with_destination(u10::new(0x201))
        .with_tag(u11::new(tag))
        .with_addr(u55::new(address >> 2))
        .with_len(u6::new((size / 4 - 1) as u8))
        .with_attr(if command == Command::READ { 0xFF } else { 0 })
        .with_num_beats(u2::new(if command.has_data() { (size.div_ceil(64) - 1) as u8 } else { 0 }))
}

/// Returns a read response with `beats` beats, or a write response if that is zero.
fn response(beats: u8, tag: u16) -> Response {
    let response = Response::default().with_destination(u10::new(0x011)).with_tag(u11::new(tag));
    response.with_read(beats > 0).with_last(beats > 0).with_num_beats(u2::new(beats.saturating_sub(1)))
}
