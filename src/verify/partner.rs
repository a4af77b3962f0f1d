//! A link partner: an accelerator's stack and memory, which a test bench clocks.

use std::collections::{HashMap, VecDeque};

use flitwise_base::config::Role;
use flitwise_base::transaction::{Access, Engine, Memory, Op, Request, Response, Sideband, Status};
use flitwise_protocol::Segmentation;
use flitwise_protocol::standalone::{PortOutputs, StandalonePort, WireUnit};

use super::layer::{Layer, StreamFormat};
use super::monitor::check_message_bits;
use super::{Setup, Transaction, input_error};
use crate::scenario::Error;

/// The most bytes that `peek` or `poke` moves in one call.
const MAX_ACCESS_BYTES: usize = 1 << 30;
/// The number of accelerator ids that the headers of every fabric can express.
const ID_COUNT: u16 = 1 << 10;

/// An error that a [`Partner`] can inject. Each but `Poison` applies to the next flit or frame that has a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Corrupts more bytes than the flit's own FEC, if it has one, can correct.
    Corrupt,
    /// Inverts one bit. The number counts from bit 0 of byte 0, modulo the length.
    Flip(u32),
    /// Does not send the flit or frame.
    Drop,
    /// Sends the flit or frame twice.
    Duplicate,
    /// Poisons the last beat of the next request or response that has data. Only UALink supports this.
    Poison,
}

/// One port of an accelerator. It answers requests from its own memory, and issues the requests that it is given.
///
/// In each cycle, call [`tick`](Self::tick), and then [`receive`](Self::receive) if the other end has sent anything.
/// Requests may be queued, and [`poll`](Self::poll) called, between any two calls.
///
/// On UALink the port starts from reset, so the other end must bring the link up and grant credits. On other fabrics
/// the link starts as up.
///
/// ```
/// use flitwise::verify::{Fault, Kind, Partner};
///
/// let mut ends = [Partner::new("sue", 1, &Default::default())?, Partner::new("sue", 2, &Default::default())?];
/// ends[1].poke(64, b"kept")?;
/// ends[0].inject(Fault::Corrupt)?;
/// ends[0].read(2, 64, 4)?;
/// while ends[0].outstanding() > 0 {
///     for from in [0, 1] {
///         if let Some((frame, message_bits)) = ends[from].tick()? {
///             ends[1 - from].receive(&frame, message_bits)?;
///         }
///     }
/// }
/// let response = ends[0].poll().unwrap();
/// assert_eq!((response.kind, &response.data[..]), (Kind::ReadResponse, &b"kept"[..]));
/// # Ok::<(), flitwise::Error>(())
/// ```
pub struct Partner {
    layer: &'static Layer,
    id: u16,
    /// The number of accelerator ids that the port can address.
    id_count: u16,
    port: Box<dyn StandalonePort>,
    outputs: PortOutputs,
    memory: Memory,
    /// The limits on the size and alignment of this port's requests.
    pub(super) segmentation: Segmentation,
    /// The largest request that the other end may make.
    max_request_bytes: u64,
    address_bits: u32,
    free_tags: VecDeque<u16>,
    /// The target of each outstanding request, by tag.
    targets: HashMap<u16, u16>,
    /// The responses that `poll` has yet to return.
    responses: VecDeque<Transaction>,
    faults: VecDeque<Fault>,
    /// A flit or frame to send again in the next cycle, with its message bits.
    duplicate: Option<(Vec<u8>, u8)>,
}

impl Partner {
    /// Makes a port of accelerator `id`, at the boundary of `layer`. Only the scenario of `setup` is used.
    pub fn new(layer: &str, id: u16, setup: &Setup) -> Result<Self, Error> {
        let name = layer;
        let layer = Layer::find(name, setup)?;
        if layer.format == StreamFormat::Codeword {
            return Err(input_error("a codeword is not a link, so it has no link partner", "choose another layer"));
        }
        let experiment = layer.configure(name, setup)?;
        let capabilities = &experiment.pod.main().capabilities;
        let tags = experiment.pod.main().hardware.outstanding.min(capabilities.tags);
        let address_map = experiment.scenario.protocol.key_with_role(|role| matches!(role, Role::AddressMap));
        let has_address_map = address_map.is_some_and(|key| experiment.scenario.is_set(key.name()));
        let id_count = if has_address_map { experiment.shape.nodes } else { ID_COUNT };
        check_id(id, id_count)?;
        Ok(Self {
            layer,
            id,
            id_count,
            port: experiment.pod.main().fabric.standalone_port(id, layer.format == StreamFormat::TlFlit),
            outputs: PortOutputs::default(),
            memory: Memory::default(),
            segmentation: capabilities.segmentation[Engine::Cores as usize],
            max_request_bytes: capabilities
                .segmentation
                .iter()
                .map(|segmentation| segmentation.block)
                .max()
                .unwrap_or(0),
            address_bits: capabilities.address_bits,
            free_tags: (0..tags).map(|tag| tag as u16).collect(),
            targets: HashMap::new(),
            responses: VecDeque::new(),
            faults: VecDeque::new(),
            duplicate: None,
        })
    }

    /// Queues a read that fits in one transaction, and returns its tag.
    pub fn read(&mut self, target: u16, address: u64, size: usize) -> Result<u32, Error> {
        self.issue(Op::Read, target, address, size, None)
    }

    /// Queues a write that fits in one transaction, and returns its tag.
    pub fn write(&mut self, target: u16, address: u64, data: &[u8]) -> Result<u32, Error> {
        self.issue(Op::Write, target, address, data.len(), Some(data))
    }

    /// Queues an atomic that adds to eight aligned bytes, and returns its tag. The response has their old value.
    pub fn fetch_add(&mut self, target: u16, address: u64, value: u64) -> Result<u32, Error> {
        if !address.is_multiple_of(8) {
            return Err(input_error(format!("an atomic at {address:#x} is not aligned"), "choose a multiple of 8"));
        }
        self.issue(Op::Atomic, target, address, 8, Some(&value.to_le_bytes()))
    }

    fn issue(&mut self, op: Op, target: u16, address: u64, size: usize, data: Option<&[u8]>) -> Result<u32, Error> {
        check_id(target, self.id_count)?;
        self.check_span(address, size)?;
        if size == 0 || self.segmentation.first(address, size as u64) < size as u64 {
            let remedy = format!(
                "at that address, a transaction of {} takes 1 to {} bytes",
                self.layer.name,
                self.segmentation.first(address, self.max_request_bytes)
            );
            return Err(input_error(format!("{size} bytes at {address:#x} are not one transaction"), remedy));
        }
        let in_use = || {
            input_error(
                format!("all {} tags are in use", self.targets.len()),
                "wait for a response, or raise `endpoint.outstanding`",
            )
        };
        let tag = self.free_tags.pop_front().ok_or_else(in_use)?;
        self.targets.insert(tag, target);
        let access = Access::new(op, self.id, target, tag, address, size as u16);
        self.port.request(Request { access, data: data.map(Into::into), sideband: Sideband::BLANK });
        Ok(tag.into())
    }

    /// Advances the port by one clock cycle, and returns the flit or frame that it sends, with its message bits.
    ///
    /// A cycle is the time of one flit, or on Ethernet the time of 64 B.
    pub fn tick(&mut self) -> Result<Option<(Vec<u8>, u8)>, Error> {
        if let Some(again) = self.duplicate.take() {
            return Ok(Some(again));
        }
        let sent = self.port.tick(&mut self.outputs);
        self.serve()?;
        let Some(WireUnit { mut bytes, message_bits, has_payload }) = sent else { return Ok(None) };
        let len = bytes.len();
        match self.faults.pop_front_if(|_| has_payload) {
            Some(Fault::Corrupt) => {
                bytes[len / 2] ^= 0x5A;
                bytes[len / 2 + 3] ^= 0x5A;
            }
            Some(Fault::Flip(bit)) => bytes[bit as usize / 8 % len] ^= 1 << (bit % 8),
            Some(Fault::Drop) => return Ok(None),
            Some(Fault::Duplicate) => self.duplicate = Some((bytes.clone(), message_bits)),
            Some(Fault::Poison) | None => {}
        }
        Ok(Some((bytes, message_bits)))
    }

    /// Takes a flit or frame from the other end. Damage is handled as hardware would handle it. The call fails on an
    /// error that would bring the link down.
    pub fn receive(&mut self, bytes: &[u8], message_bits: u8) -> Result<(), Error> {
        self.layer.check_length(bytes)?;
        check_message_bits(self.layer, message_bits)?;
        let dropped =
            |violation| input_error(format!("the link partner drops all traffic after {violation}"), USE_A_MONITOR);
        self.port.receive(bytes, message_bits, &mut self.outputs).map_err(dropped)?;
        self.serve()
    }

    /// Answers the requests that have arrived, and records the responses.
    fn serve(&mut self) -> Result<(), Error> {
        for Request { access, data, sideband } in std::mem::take(&mut self.outputs.requests) {
            if u64::from(access.len) > self.max_request_bytes {
                return Err(input_error(
                    format!("a request is for {} bytes", access.len),
                    format!("ask for {} at most", self.max_request_bytes),
                ));
            }
            let data = self.memory.execute(&access, data.as_deref().unwrap_or_default());
            if !access.posted {
                self.port.respond(&access, Response { tag: access.tag, status: Status::Okay, data, sideband });
            }
        }
        for Response { tag, status, data, .. } in std::mem::take(&mut self.outputs.responses) {
            let stray = || input_error(format!("a response has the tag {tag}, which no request has"), USE_A_MONITOR);
            let source = self.targets.remove(&tag).ok_or_else(stray)?;
            let poisoned = status == Status::Poisoned;
            let code = if poisoned { 0 } else { status as u8 };
            let mut response = flitwise_protocol::monitor::received_response(source, self.id, tag, code, data);
            response.poisoned = poisoned;
            self.responses.push_back(response);
            self.free_tags.push_back(tag);
        }
        if let Some(target) = self.outputs.abandoned.pop() {
            return Err(input_error(
                format!("the connection to accelerator {target} has failed"),
                "acknowledge its PDUs",
            ));
        }
        Ok(())
    }

    /// Returns the next response to one of this port's requests. Its data is only the bytes that were asked for.
    pub fn poll(&mut self) -> Option<Transaction> {
        self.responses.pop_front()
    }

    /// Returns how many of this port's requests wait for a response.
    pub fn outstanding(&self) -> usize {
        self.targets.len()
    }

    /// Reads the port's memory directly. The memory starts as zeros.
    pub fn peek(&self, address: u64, size: usize) -> Result<Vec<u8>, Error> {
        self.check_span(address, size)?;
        Ok(self.memory.read(address, size).into())
    }

    /// Writes the port's memory directly.
    pub fn poke(&mut self, address: u64, data: &[u8]) -> Result<(), Error> {
        self.check_span(address, data.len())?;
        self.memory.write(address, data);
        Ok(())
    }

    fn check_span(&self, address: u64, size: usize) -> Result<(), Error> {
        if size <= MAX_ACCESS_BYTES && u128::from(address) + size as u128 <= 1 << self.address_bits.min(63) {
            return Ok(());
        }
        let remedy = format!("keep addresses to {} bits, and sizes to 1 GiB", self.address_bits.min(63));
        Err(input_error(format!("{size} bytes at {address:#x} are out of range"), remedy))
    }

    /// Queues a fault.
    pub fn inject(&mut self, fault: Fault) -> Result<(), Error> {
        match fault {
            Fault::Poison if self.port.poison() => {}
            Fault::Poison => {
                return Err(input_error(format!("{} has no poison", self.layer.name), "choose another fault"));
            }
            _ => self.faults.push_back(fault),
        }
        Ok(())
    }
}

const USE_A_MONITOR: &str = "give the same stream to a monitor for the details";
fn check_id(id: u16, id_count: u16) -> Result<(), Error> {
    if id < id_count {
        Ok(())
    } else {
        Err(input_error(format!("there is no accelerator {id}"), format!("choose from 0 to {}", id_count - 1)))
    }
}
