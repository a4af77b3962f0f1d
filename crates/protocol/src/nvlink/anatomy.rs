//! Dissects trains of packets, for `explain` and `decode`.

use super::packet::FLIT_BYTES;
use crate::anatomy::{ASSUMED, FieldSpec, Layer};

const FLIT: usize = FLIT_BYTES as usize;

const HEADER: &[FieldSpec] = &[
    ("following", 5, "flits after this one"),
    ("kind", 2, "0 idle, 1 sequenced, 2 start of a replay"),
    ("application tag", 2, "1: from the copy engine"),
    ("ACK", 11, "the flit that this end expects next"),
    ("command", 5, "1 read, 2 posted write, 3 write, 4 atomic, 5 posted atomic, 6 flush, 16 data, 17 response"),
    ("VC", 3, "0 requests, 1 responses"),
    ("tag", 10, "pairs a request with its response"),
    ("AE", 1, "an address extension follows"),
    ("BE", 1, "byte enables follow"),
    ("size", 4, "16 B units, less one"),
    ("credit VC", 3, ""),
    ("credits", 6, "flits of buffer that come back"),
    ("code", 4, "an atomic's operator, or a response's status"),
    ("address", 46, "bits 49:4; in a response, its first and last byte and the requester"),
    ("CRC", 25, "over this header and the flits before it, so the next header checks the data"),
];

const EXTENSION: &[FieldSpec] = &[
    ("target", 10, "the top of the address: a switch routes on this"),
    ("address", 4, "bits 53:50"),
    ("requester", 16, "where the response goes"),
    ("zeros", 98, ""),
];

/// The layout of the address extension when `nvlink.ids_in_header` is set.
const EXTENSION_WITHOUT_IDS: &[FieldSpec] = &[
    ("address 49:40", 10, "the top ten bits of the header's address field have the target in their place"),
    ("address", 4, "bits 53:50"),
    ("address 39:30", 16, "the next ten bits of that field have the requester in their place"),
    ("zeros", 98, ""),
];

/// Takes a header flit from the front of `bytes`, and describes it.
pub fn header(bytes: &mut &[u8]) -> Layer {
    Layer::read(bytes, "header flit: 20 bits of data link, 83 of transaction, 25 of CRC", ASSUMED, HEADER)
}

/// Returns the layers of each packet in a train. Headers that carry no transaction are left out.
pub fn dissect(mut train: &[u8], ids_in_header: bool) -> Vec<Layer> {
    let extension = if ids_in_header { EXTENSION_WITHOUT_IDS } else { EXTENSION };
    let mut layers = Vec::new();
    while !train.is_empty() {
        let header = header(&mut train);
        let [command, following, extended, enables] =
            ["command", "following", "AE", "BE"].map(|name| header.value(name) as usize);
        if command != 0 {
            layers.push(header);
        }
        if extended == 1 {
            layers.push(Layer::read(&mut train, "address extension flit", ASSUMED, extension));
        }
        if enables == 1 {
            let mask = [("enables", 128, "bit i enables byte i")];
            layers.push(Layer::read(&mut train, "byte-enable flit", ASSUMED, &mask));
        }
        let data_flits = following.saturating_sub(extended + enables);
        if data_flits > 0 {
            layers.push(Layer::take(&mut train, "data flits, of 16 B each", "published", FLIT * data_flits));
        }
    }
    layers
}
