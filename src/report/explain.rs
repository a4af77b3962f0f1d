//! Renders the steps of one access as text.

use std::fmt::{self, Write};

use flitwise_base::support::text::printable;
use flitwise_protocol::anatomy::{CodedPacket, Field, Layer};

use crate::scenario::title;
use crate::study::{Explanation, Step};

/// The indentation of details, which lines them up with the text of their step.
const MARGIN: &str = "                        ";
const BYTES_PER_LINE: usize = 32;
const SYMBOLS_PER_LINE: usize = 10;
/// The bytes of a layer are cut short after this many lines, and so are the lanes of a packet. The JSON has them all.
const MAX_LINES: usize = 4;

pub fn render(
    Explanation { fabric, access, latency_ns, steps, .. }: &Explanation,
    out: &mut impl Write,
) -> fmt::Result {
    writeln!(out, "On {}, {access} takes {latency_ns:.2} ns.\n", printable(title(fabric)))?;
    writeln!(out, "{:>10}{:>10}", "at (ns)", "takes")?;
    let mut previous_place = "";
    // The layers on the previous link. What they have shown already is not repeated.
    let mut earlier: Vec<&Layer> = Vec::new();
    for Step { place, what, start_ns, duration_ns, addresses, packets } in steps {
        if place != previous_place {
            writeln!(out, "\n{place}")?;
            previous_place = place;
        }
        writeln!(out, "{start_ns:10.2}{duration_ns:10.2}  {what}")?;
        for address in addresses {
            writeln!(out, "{MARGIN}{:18}{}", address.name, address.value)?;
        }
        for packet in packets {
            writeln!(out, "\n{MARGIN}{} B on the wire:", packet.bytes.len())?;
            for layer in &packet.layers {
                render_layer(layer, earlier.iter().copied().filter(|other| other.name == layer.name), out)?;
            }
            if earlier.is_empty()
                && let Some(coded) = &packet.coded
            {
                render_coded(coded, out)?;
            }
            writeln!(out)?;
        }
        if !packets.is_empty() {
            earlier = packets.iter().flat_map(|packet| &packet.layers).collect();
        }
        // The response follows the translation at the target, and is shown in full.
        if !addresses.is_empty() {
            earlier.clear();
        }
    }
    writeln!(out, "\n{latency_ns:10.2}{:10}  the issuer knows that it is done", "")
}

fn render_coded(
    CodedPacket { code, symbol_bits, codewords, lanes }: &CodedPacket,
    out: &mut impl Write,
) -> fmt::Result {
    let digits = symbol_bits.div_ceil(4) as usize;
    let first_symbols = |symbols: &[u16]| {
        let first: Vec<String> =
            symbols.iter().take(SYMBOLS_PER_LINE).map(|symbol| format!("{symbol:0digits$x}")).collect();
        first.join(" ") + if symbols.len() > SYMBOLS_PER_LINE { " ..." } else { "" }
    };
    writeln!(out, "{MARGIN}Codewords and lanes ({code}, symbols of {symbol_bits} bits), with idles around the packet")?;
    for (number, codeword) in codewords.iter().enumerate() {
        let message = &codeword.message;
        let parity = &codeword.parity;
        writeln!(out, "{MARGIN}  codeword {number}: {:3} of data    {}", message.len(), first_symbols(message))?;
        writeln!(out, "{MARGIN}              {:3} of parity  {}", parity.len(), first_symbols(parity))?;
    }
    for (number, lane) in lanes.iter().enumerate().take(MAX_LINES) {
        writeln!(out, "{MARGIN}  lane {number}:    {:4} symbols    {}", lane.len(), first_symbols(lane))?;
    }
    match lanes.len().saturating_sub(MAX_LINES) {
        0 => Ok(()),
        more => writeln!(out, "{MARGIN}  and {more} more lanes"),
    }
}

/// Writes the bytes and the fields of a layer. `earlier` has the layers of the same name on the previous link, and only
/// what differs from those is shown.
fn render_layer<'a>(
    layer: &Layer,
    earlier: impl Iterator<Item = &'a Layer> + Clone,
    out: &mut impl Write,
) -> fmt::Result {
    let Layer { name, basis, bytes, fields } = layer;
    if earlier.clone().any(|other| other == layer) {
        let short_name = name.split([':', ',']).next().unwrap_or_default();
        return writeln!(out, "{MARGIN}{short_name}, {} B: as before", bytes.len());
    }
    writeln!(out, "{MARGIN}{name} ({} B, {basis})", bytes.len())?;
    for line in bytes.chunks(BYTES_PER_LINE).take(MAX_LINES) {
        let words: Vec<String> =
            line.chunks(4).map(|word| word.iter().map(|byte| format!("{byte:02x}")).collect()).collect();
        writeln!(out, "{MARGIN}  {}", words.join(" "))?;
    }
    if let more @ 1.. = bytes.len().saturating_sub(BYTES_PER_LINE * MAX_LINES) {
        writeln!(out, "{MARGIN}  and {more} B more")?;
    }
    let is_new = |field: &&Field| earlier.clone().all(|other| !other.fields.contains(field));
    for &Field { name, bits, value, meaning } in fields.iter().filter(is_new) {
        let is_decimal = value < 10 || bits <= 11 && !meaning.contains("0x");
        let value = if is_decimal { value.to_string() } else { format!("{value:#x}") };
        writeln!(out, "{}", format!("{MARGIN}    {name:16}{bits:>3} b  {value:<12} {meaning}").trim_end())?;
    }
    Ok(())
}
