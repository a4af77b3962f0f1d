//! Captures. Ours are pcapng, with an interface for each direction of a link, and for Ethernet another for its ordered sets.
//! An interface's description is JSON that says how to read it. A packet's comment has what is not in its bytes.

use std::borrow::Cow;
use std::io::{self, BufRead, Write};
use std::sync::Arc;
use std::time::Duration;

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
use super::layer::{Layer, Shape};
use crate::study::Capture;
use flitwise_base::support::text::printable;
use flitwise_protocol::ethernet::{self, Piece};
use flitwise_simulator::pod::Content;

#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub format: u32,
    pub layer: String,
    pub link: usize,
    /// Whether it is of the accelerator's end.
    pub near: bool,
    pub lossy: bool,
    pub agreement: Value,
}

fn link_type(shape: Shape) -> DataLink {
    match shape {
        Shape::Frame => DataLink::ETHERNET,
        Shape::DlFlit(640) => DataLink::USER0,
        Shape::DlFlit(_) => DataLink::USER1,
        // Wireshark takes USER2 for a format of Apple's.
        _ => DataLink::USER4,
    }
}

const ORDERED_SETS: DataLink = DataLink::USER3;

impl Capture {
    /// As the file of `flitwise run --capture`.
    pub fn to_pcapng(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes).expect("its blocks are well formed, and memory takes them");
        bytes
    }

    fn write(&self, out: impl Write) -> Result<(), Box<dyn std::error::Error>> {
        let layer = Layer::of(self.protocol).ok_or("every protocol has a layer")?;
        let types = &[link_type(layer.shape), ORDERED_SETS][..1 + usize::from(layer.shape == Shape::Frame)];
        let mut writer = PcapNgWriter::with_endianness(out, Endianness::Little)?;
        for (link, own) in self.links.iter().enumerate() {
            for (from, &linktype) in (0..2).flat_map(|from| types.iter().map(move |linktype| (from, linktype))) {
                let (layer, agreement) = (layer.name.into(), own.link_parameters.clone());
                let description = Description { format: 1, layer, link, near: from == 0, lossy: self.lossy, agreement };
                let mut options = vec![
                    InterfaceDescriptionOption::IfName(format!("{} to {}", own.ends[from], own.ends[1 - from]).into()),
                    InterfaceDescriptionOption::IfDescription(serde_json::to_string(&description)?.into()),
                    InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
                ];
                options.extend((linktype == DataLink::ETHERNET).then_some(InterfaceDescriptionOption::IfFcsLen(4)));
                writer.write_pcapng_block(InterfaceDescriptionBlock { linktype, snaplen: 0, options })?;
            }
        }
        let mut all = Vec::from_iter(
            self.links
                .iter()
                .enumerate()
                .flat_map(|(link, own)| own.records.iter().enumerate().map(move |record| (link, record))),
        );
        all.sort_by_key(|(_, (_, record))| record.at);
        for (link, (index, record)) in all {
            let (mut comment, mut is_set) = (format!("ps={}", record.at.0), false);
            let data = match &record.content {
                Content::Bytes(bytes) => match (layer.shape, Piece::of(bytes)) {
                    (Shape::Frame, Piece::Frame(seq, frame)) => {
                        comment.extend(seq.map(|seq| format!(" llr={seq}")));
                        frame
                    }
                    (shape, _) => {
                        is_set = shape == Shape::Frame;
                        bytes
                    }
                },
                marker => {
                    comment += if matches!(marker, Content::Lost) { " lost" } else { " reset" };
                    is_set = layer.shape == Shape::Frame;
                    &[][..]
                }
            };
            comment.extend(
                [(record.follows_gap, " gap"), (index == 0, " first")].iter().filter(|word| word.0).map(|word| word.1),
            );
            writer.write_pcapng_block(EnhancedPacketBlock {
                interface_id: ((2 * link + record.side as usize) * types.len() + usize::from(is_set)) as u32,
                timestamp: Duration::from_nanos(record.at.0 / 1000),
                original_len: data.len() as u32,
                data: Cow::Borrowed(data),
                options: vec![EnhancedPacketOption::Common(CommonOption::Comment(comment.into()))],
            })?;
        }
        Ok(())
    }
}

pub struct Reader<'a> {
    file: File<'a>,
    pub interfaces: Vec<Interface>,
    /// Of the latest packet, from 1; and where its block starts.
    pub number: u64,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

enum File<'a> {
    Old(PcapReader<Box<dyn BufRead + 'a>>),
    /// With the first of its interfaces that is of the present section.
    New(PcapNgReader<Box<dyn BufRead + 'a>>, usize),
}

#[derive(Default)]
pub struct Interface {
    /// As JSON text.
    pub name: Option<Arc<str>>,
    /// Only ours have one.
    pub description: Option<Description>,
    pub has_fcs: bool,
}

/// `Reader::bytes` has its bytes.
#[derive(Default)]
pub struct Packet {
    pub interface: usize,
    pub is_inbound: bool,
    pub picos: Option<u64>,
    pub follows_gap: bool,
    /// Of its link.
    pub is_first: bool,
    pub is_lost: bool,
    pub is_reset: bool,
}

impl Packet {
    pub fn side(&self, interface: &Interface) -> Side {
        if interface.description.as_ref().map_or(!self.is_inbound, |own| own.near) { Side::Near } else { Side::Far }
    }
}

/// An error of the library, whose cause lies deepest.
fn failure(error: &(dyn std::error::Error + 'static)) -> String {
    match (error.downcast_ref::<io::Error>(), error.source()) {
        (Some(error), _) if error.kind() == io::ErrorKind::UnexpectedEof => "it is cut short".into(),
        (_, Some(source)) => failure(source),
        _ => format!("it is damaged: {error}"),
    }
}

pub fn is_capture(start: &[u8]) -> bool {
    matches!(
        start,
        [0x0A, 0x0D, 0x0D, 0x0A, ..] | [0xD4, 0xC3, 0xB2, 0xA1, ..] | [0x4D, 0x3C, 0xB2, 0xA1, ..] | [0xA1, 0xB2, ..]
    )
}

impl<'a> Reader<'a> {
    pub fn new(reader: Box<dyn BufRead + 'a>, start: &[u8]) -> Result<Self, String> {
        let (file, interfaces, offset) = match start[0] {
            0x0A => (File::New(PcapNgReader::new(reader).map_err(|error| failure(&error))?, 0), Vec::new(), 0),
            _ => (File::Old(PcapReader::new(reader).map_err(|error| failure(&error))?), vec![Interface::default()], 24),
        };
        Ok(Self { file, interfaces, number: 0, offset, bytes: Vec::new() })
    }

    pub fn next(&mut self) -> Result<Option<Packet>, String> {
        let Self { file, interfaces, number, offset, bytes } = self;
        *number += 1;
        let mut take = |data: &[u8], original: u32| {
            data.clone_into(bytes);
            if data.len() < original as usize {
                Err(format!("only {} of its {original} bytes were captured", data.len()))
            } else {
                Ok(())
            }
        };
        let (reader, first) = match file {
            File::New(reader, first) => (reader, first),
            File::Old(reader) => {
                let Some(packet) = reader.next_packet().transpose().map_err(|error| failure(&error))? else {
                    return Ok(None);
                };
                take(packet.data(), packet.orig_len())?;
                *offset += 16 + u64::from(packet.len());
                return Ok(Some(Packet::default()));
            }
        };
        loop {
            *offset = reader.bytes_parsed();
            match reader.next_block().transpose().map_err(|error| failure(&error))?.map(|(block, _)| block) {
                None => return Ok(None),
                Some(Block::SectionHeader(_)) => *first = interfaces.len(),
                Some(Block::InterfaceDescription(block)) => interfaces.push(interface(&block)?),
                Some(Block::SimplePacket(block)) if interfaces.len() > *first => {
                    take(&block.data[..block.data.len().min(block.original_len as usize)], block.original_len)?;
                    return Ok(Some(Packet { interface: *first, ..Packet::default() }));
                }
                Some(Block::EnhancedPacket(block)) => {
                    take(&block.data, block.original_len)?;
                    return Ok(Some(Packet {
                        interface: *first + block.interface_id as usize,
                        ..packet(&block.options, bytes)
                    }));
                }
                Some(Block::Packet(_) | Block::SimplePacket(_)) => {
                    return Err("its block is of an obsolete kind, or has no interface".into());
                }
                Some(_) => {}
            }
        }
    }
}

fn interface(block: &InterfaceDescriptionBlock) -> Result<Interface, String> {
    let mut own = Interface::default();
    for option in &block.options {
        match option {
            InterfaceDescriptionOption::IfName(name) => {
                own.name = Some(Value::from(printable(name)).to_string().into())
            }
            InterfaceDescriptionOption::IfDescription(text) if text.starts_with("{\"format\":") => {
                let description =
                    serde_json::from_str::<Description>(text).ok().filter(|description| description.format == 1);
                own.description =
                    Some(description.ok_or("the description of its interface is damaged, or of a newer format")?);
            }
            InterfaceDescriptionOption::IfFcsLen(1..) => own.has_fcs = true,
            _ => {}
        }
    }
    Ok(own)
}

/// A frame that LLR has numbered gets its preamble back.
fn packet(options: &[EnhancedPacketOption], bytes: &mut Vec<u8>) -> Packet {
    let mut packet = Packet::default();
    for option in options {
        match option {
            EnhancedPacketOption::Flags(flags) => packet.is_inbound = flags & 3 == 1,
            EnhancedPacketOption::Common(CommonOption::Comment(comment)) if comment.starts_with("ps=") => {
                for word in comment.split(' ') {
                    match word.split_once('=').map_or((word, None), |(name, value)| (name, value.parse().ok())) {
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
