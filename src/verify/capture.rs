//! Writes and reads packet captures.
//!
//! Our captures are pcapng. They have an interface for each direction of a link, and on Ethernet a second one for that
//! direction's ordered sets. An interface's description is JSON that says how to decode it. A packet's comment holds
//! what its bytes do not show.

use std::borrow::Cow;
use std::io::{self, BufRead, Write};
use std::sync::Arc;
use std::time::Duration;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::printable;
use flitwise_protocol::ethernet::{self, CapturedUnit};
use flitwise_simulator::pod::Content;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::pcapng::{Block, PcapNgReader, PcapNgWriter};
use pcap_file::{DataLink, Endianness};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Side;
use super::layer::{Layer, StreamFormat};
use crate::study::Capture;

/// The version of [`Description`].
const FORMAT: u32 = 1;
/// The link type of the interfaces that carry Ethernet's ordered sets.
const ORDERED_SETS: DataLink = DataLink::USER3;

/// The description of an interface in one of our captures. The names of the fields are part of the capture format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub format: u32,
    pub layer: String,
    /// The number of the link among those in the capture.
    pub link: usize,
    /// Whether the interface shows what the accelerator's end sends.
    pub near: bool,
    pub lossy: bool,
    #[serde(rename = "agreement")]
    pub link_parameters: Value,
}

fn link_type(shape: StreamFormat) -> DataLink {
    match shape {
        StreamFormat::Frame => DataLink::ETHERNET,
        StreamFormat::DlFlit(640) => DataLink::USER0,
        StreamFormat::DlFlit(_) => DataLink::USER1,
        // Wireshark decodes USER2 as a format of Apple's.
        _ => DataLink::USER4,
    }
}

impl Capture {
    /// Returns the contents of the file that `flitwise run --capture` writes.
    pub fn to_pcapng(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes).expect("the blocks are well formed, and writing to memory cannot fail");
        bytes
    }

    fn write(&self, out: impl Write) -> Result<(), Box<dyn std::error::Error>> {
        let layer = Layer::of(self.protocol).ok_or("every protocol has a layer")?;
        let is_ethernet = layer.format == StreamFormat::Frame;
        let mut link_types = vec![link_type(layer.format)];
        if is_ethernet {
            link_types.push(ORDERED_SETS);
        }
        let mut writer = PcapNgWriter::with_endianness(out, Endianness::Little)?;
        for (number, link) in self.links.iter().enumerate() {
            for from in 0..2 {
                let name = format!("{} to {}", link.ends[from], link.ends[1 - from]);
                let description = Description {
                    format: FORMAT,
                    layer: layer.name.into(),
                    link: number,
                    near: from == 0,
                    lossy: self.lossy,
                    link_parameters: link.link_parameters.clone(),
                };
                for &linktype in &link_types {
                    let mut options = vec![
                        InterfaceDescriptionOption::IfName(name.clone().into()),
                        InterfaceDescriptionOption::IfDescription(serde_json::to_string(&description)?.into()),
                        InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
                    ];
                    if linktype == DataLink::ETHERNET {
                        options.push(InterfaceDescriptionOption::IfFcsLen(4));
                    }
                    writer.write_pcapng_block(InterfaceDescriptionBlock { linktype, snaplen: 0, options })?;
                }
            }
        }

        // Merge the records of all links in time order.
        let mut records = Vec::new();
        for (number, link) in self.links.iter().enumerate() {
            for (index, record) in link.records.iter().enumerate() {
                records.push((number, index, record));
            }
        }
        records.sort_by_key(|(_, _, record)| record.at);

        for (link, index, record) in records {
            let mut comment = format!("ps={}", record.at.0);
            // On Ethernet, everything but a frame goes to the interface for ordered sets.
            let mut is_on_second_interface = is_ethernet;
            let data = match &record.content {
                Content::Bytes(bytes)
                    if is_ethernet && let CapturedUnit::Frame(seq, frame) = CapturedUnit::of(bytes) =>
                {
                    if let Some(seq) = seq {
                        comment += &format!(" llr={seq}");
                    }
                    is_on_second_interface = false;
                    frame
                }
                Content::Bytes(bytes) => bytes,
                marker => {
                    comment += if matches!(marker, Content::Lost) { " lost" } else { " reset" };
                    &[][..]
                }
            };
            if record.follows_gap {
                comment += " gap";
            }
            if index == 0 {
                comment += " first";
            }
            let direction = 2 * link + record.side as usize;
            writer.write_pcapng_block(EnhancedPacketBlock {
                interface_id: (direction * link_types.len() + usize::from(is_on_second_interface)) as u32,
                timestamp: Duration::from_nanos(record.at.0 / 1000),
                original_len: data.len() as u32,
                data: Cow::Borrowed(data),
                options: vec![EnhancedPacketOption::Common(CommonOption::Comment(comment.into()))],
            })?;
        }
        Ok(())
    }
}

/// Reads a pcap or pcapng file, one packet at a time.
pub struct Reader<'a> {
    file: File<'a>,
    /// The interfaces that the file has described so far, in all of its sections.
    pub interfaces: Vec<Interface>,
    /// The number of the latest packet, counted from 1.
    pub number: u64,
    /// How far into the file the reader is, in bytes, for messages.
    pub offset: u64,
    /// The bytes of the latest packet.
    pub bytes: Vec<u8>,
}

enum File<'a> {
    Pcap(PcapReader<Box<dyn BufRead + 'a>>),
    PcapNg {
        reader: PcapNgReader<Box<dyn BufRead + 'a>>,
        /// The index in `Reader::interfaces` of the current section's first interface.
        first_interface: usize,
    },
}

#[derive(Default)]
pub struct Interface {
    /// The interface's name, as a JSON string with its quotes.
    pub name: Option<Arc<str>>,
    /// How to decode the interface. Only our own captures have this.
    pub description: Option<Description>,
    /// Whether the capture says that frames end with their FCS.
    pub has_fcs: bool,
}

/// What a capture says about a packet. Its bytes are in `Reader::bytes`.
#[derive(Default)]
pub struct Packet {
    pub interface: usize,
    pub is_inbound: bool,
    /// The simulated time in picoseconds.
    pub picos: Option<u64>,
    /// Whether the capture leaves out idle time before this packet.
    pub follows_gap: bool,
    /// Whether this is the first packet that its link ever carried.
    pub is_first: bool,
    /// Whether the packet only marks something that line errors made unreadable.
    pub is_lost: bool,
    /// Whether the packet only marks a reset of its sender.
    pub is_reset: bool,
}

impl Packet {
    /// Returns the end that sent the packet. In another program's capture, outbound packets are the near end's.
    pub fn side(&self, interface: &Interface) -> Side {
        let is_near = interface.description.as_ref().map_or(!self.is_inbound, |description| description.near);
        if is_near { Side::Near } else { Side::Far }
    }
}

fn unreadable(cause: impl Into<String>) -> Diagnostic {
    Diagnostic::new(cause, "capture it again")
}

/// Explains an error of the pcap library by its innermost cause.
fn damaged(error: &(dyn std::error::Error + 'static)) -> Diagnostic {
    match (error.downcast_ref::<io::Error>(), error.source()) {
        (Some(error), _) if error.kind() == io::ErrorKind::UnexpectedEof => unreadable("it is cut short"),
        (_, Some(source)) => damaged(source),
        _ => unreadable(format!("it is damaged: {error}")),
    }
}

const PCAPNG_MAGIC: [u8; 4] = [0x0A, 0x0D, 0x0D, 0x0A];
const PCAP_FILE_HEADER_BYTES: u64 = 24;
const PCAP_PACKET_HEADER_BYTES: u64 = 16;

/// Whether a file that begins with `start` is pcapng, or pcap of either byte order and time resolution.
pub fn is_capture(start: &[u8]) -> bool {
    start.starts_with(&PCAPNG_MAGIC)
        || matches!(start, [0xD4, 0xC3, 0xB2, 0xA1, ..] | [0x4D, 0x3C, 0xB2, 0xA1, ..] | [0xA1, 0xB2, ..])
}

impl<'a> Reader<'a> {
    /// Reads the file's header. `start` is a copy of its first bytes, which [`is_capture`] has accepted.
    pub fn new(reader: Box<dyn BufRead + 'a>, start: &[u8]) -> Result<Self, Diagnostic> {
        let with_file = |file| Self { file, interfaces: Vec::new(), number: 0, offset: 0, bytes: Vec::new() };
        if start.starts_with(&PCAPNG_MAGIC) {
            let reader = PcapNgReader::new(reader).map_err(|error| damaged(&error))?;
            return Ok(with_file(File::PcapNg { reader, first_interface: 0 }));
        }
        let file = File::Pcap(PcapReader::new(reader).map_err(|error| damaged(&error))?);
        Ok(Self { interfaces: vec![Interface::default()], offset: PCAP_FILE_HEADER_BYTES, ..with_file(file) })
    }

    /// Returns the next packet, or `None` at the end of the file.
    pub fn next(&mut self) -> Result<Option<Packet>, Diagnostic> {
        let Self { file, interfaces, number, offset, bytes } = self;
        *number += 1;
        let mut keep = |data: &[u8], original_len: u32| {
            data.clone_into(bytes);
            if data.len() < original_len as usize {
                return Err(unreadable(format!("only {} of its {original_len} bytes were captured", data.len())));
            }
            Ok(())
        };
        let (reader, first_interface) = match file {
            File::PcapNg { reader, first_interface } => (reader, first_interface),
            File::Pcap(reader) => {
                let Some(packet) = reader.next_packet().transpose().map_err(|error| damaged(&error))? else {
                    return Ok(None);
                };
                keep(packet.data(), packet.orig_len())?;
                *offset += PCAP_PACKET_HEADER_BYTES + u64::from(packet.len());
                return Ok(Some(Packet::default()));
            }
        };
        loop {
            *offset = reader.bytes_parsed();
            match reader.next_block().transpose().map_err(|error| damaged(&error))?.map(|(block, _)| block) {
                None => return Ok(None),
                Some(Block::SectionHeader(_)) => *first_interface = interfaces.len(),
                Some(Block::InterfaceDescription(block)) => interfaces.push(parse_interface(&block)?),
                Some(Block::SimplePacket(block)) if interfaces.len() > *first_interface => {
                    keep(&block.data[..block.data.len().min(block.original_len as usize)], block.original_len)?;
                    return Ok(Some(Packet { interface: *first_interface, ..Packet::default() }));
                }
                Some(Block::EnhancedPacket(block)) => {
                    keep(&block.data, block.original_len)?;
                    let interface = *first_interface + block.interface_id as usize;
                    return Ok(Some(Packet { interface, ..parse_packet_options(&block.options, bytes) }));
                }
                Some(Block::Packet(_) | Block::SimplePacket(_)) => {
                    return Err(unreadable("its block is of an obsolete kind, or has no interface"));
                }
                Some(_) => {}
            }
        }
    }
}

fn parse_interface(block: &InterfaceDescriptionBlock) -> Result<Interface, Diagnostic> {
    let mut interface = Interface::default();
    for option in &block.options {
        match option {
            InterfaceDescriptionOption::IfName(name) => {
                interface.name = Some(Value::from(printable(name)).to_string().into());
            }
            InterfaceDescriptionOption::IfDescription(text) if text.starts_with("{\"format\":") => {
                match serde_json::from_str::<Description>(text) {
                    Ok(description) if description.format == FORMAT => interface.description = Some(description),
                    _ => return Err(unreadable("the description of its interface is damaged, or of a newer format")),
                }
            }
            InterfaceDescriptionOption::IfFcsLen(1..) => interface.has_fcs = true,
            _ => {}
        }
    }
    Ok(interface)
}

/// Reads a packet's flags and comment. If they give an LLR sequence number, puts its preamble in front of `bytes`.
fn parse_packet_options(options: &[EnhancedPacketOption], bytes: &mut Vec<u8>) -> Packet {
    let mut packet = Packet::default();
    for option in options {
        match option {
            EnhancedPacketOption::Flags(flags) => packet.is_inbound = flags & 3 == 1,
            EnhancedPacketOption::Common(CommonOption::Comment(comment)) if comment.starts_with("ps=") => {
                for word in comment.split(' ') {
                    let (name, value) = word.split_once('=').unwrap_or((word, ""));
                    match (name, value.parse().ok()) {
                        ("ps", picos) => packet.picos = picos,
                        ("llr", Some(seq)) => _ = bytes.splice(..0, ethernet::preamble(Some(seq as u32))),
                        ("gap", _) => packet.follows_gap = true,
                        ("first", _) => packet.is_first = true,
                        ("lost", _) => packet.is_lost = true,
                        ("reset", _) => packet.is_reset = true,
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    packet
}
