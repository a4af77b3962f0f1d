//! A link partner: an accelerator's stack and memory, for a test bench to clock.

use std::collections::{HashMap, VecDeque};

use super::layer::{Layer, Shape};
use super::monitor::check_message_bits;
use super::{Setup, Transaction, refusal};
use crate::scenario::Error;
use flitwise_base::transaction::{Access, Engine, Memory, Op, Request, Response, Sideband, Status};
use flitwise_protocol::Segmentation;
use flitwise_protocol::peer::{Mail, Peer, Unit};

const MAX_AT_ONCE: usize = 1 << 30;

/// What a [`Partner`] can do wrong on purpose. All but poison strike the next flit or frame that has a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Spoils more bytes than any FEC of the flit's own can correct.
    Corrupt,
    /// Inverts one bit, counted from bit 0 of byte 0 and round again.
    Flip(u32),
    /// Sends nothing in its place.
    Drop,
    /// Sends it twice.
    Duplicate,
    /// Poisons the last beat of the next request or response that has data. Only UALink has it.
    Poison,
}

/// One port of an accelerator. It answers requests from its memory, and makes those that it is told to.
///
/// On UALink it starts from reset, so its partner must bring the link up and grant credits. Other links start as up.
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
///         ends[from].tick()?.map(|(frame, bits)| ends[1 - from].receive(&frame, bits)).transpose()?;
///     }
/// }
/// let response = ends[0].poll().unwrap();
/// assert_eq!((response.kind, &response.data[..]), (Kind::ReadResponse, &b"kept"[..]));
/// # Ok::<(), flitwise::Error>(())
/// ```
pub struct Partner {
    layer: &'static Layer,
    id: u16,
    /// The accelerators that it can name.
    peers: u16,
    peer: Box<dyn Peer>,
    mail: Mail,
    memory: Memory,
    /// Of its own requests, and the most that one of its partner's may move.
    pub(super) segmentation: Segmentation,
    longest: u64,
    address_bits: u32,
    free_tags: VecDeque<u16>,
    /// By tag, the target.
    open: HashMap<u16, u16>,
    done: VecDeque<Transaction>,
    faults: VecDeque<Fault>,
    duplicate: Option<(Vec<u8>, u8)>,
}

impl Partner {
    /// As accelerator `id`, at the boundary of a `layer`. Of the setup, only the scenario matters.
    pub fn new(layer: &str, id: u16, setup: &Setup) -> Result<Self, Error> {
        let (name, layer) = (layer, Layer::find(layer, setup)?);
        if layer.shape == Shape::Codeword {
            return Err(refusal("a codeword is no link, and has no partner", "choose another layer"));
        }
        let experiment = layer.settle(name, setup)?;
        let (capabilities, tags) = (
            &experiment.plan.capabilities,
            experiment.plan.hardware.outstanding.min(experiment.plan.capabilities.tags),
        );
        let peers = if layer.name == "eth-x" && experiment.scenario.is_set("eth-x.device_ids") {
            experiment.shape.nodes
        } else {
            1024
        };
        check_id(id, peers)?;
        let (mail, memory, open, done, faults, duplicate) = Default::default();
        Ok(Self {
            layer,
            id,
            peers,
            peer: experiment.fabric.peer(id, layer.shape == Shape::TlFlit),
            mail,
            memory,
            segmentation: capabilities.segmentation[Engine::Cores as usize],
            longest: capabilities.segmentation.iter().map(|segmentation| segmentation.block).max().unwrap_or(0),
            address_bits: capabilities.address_bits,
            free_tags: (0..tags).map(|tag| tag as u16).collect(),
            open,
            done,
            faults,
            duplicate,
        })
    }

    /// Queues a read of one transaction, and gives its tag.
    pub fn read(&mut self, target: u16, address: u64, size: usize) -> Result<u32, Error> {
        self.issue(Op::Read, target, address, size, None)
    }

    /// The same for a write.
    pub fn write(&mut self, target: u16, address: u64, data: &[u8]) -> Result<u32, Error> {
        self.issue(Op::Write, target, address, data.len(), Some(data))
    }

    /// The same for an atomic that adds to eight aligned bytes, and returns what they held.
    pub fn fetch_add(&mut self, target: u16, address: u64, value: u64) -> Result<u32, Error> {
        if !address.is_multiple_of(8) {
            return Err(refusal(format!("an atomic at {address:#x} is not aligned"), "choose a multiple of 8"));
        }
        self.issue(Op::Atomic, target, address, 8, Some(&value.to_le_bytes()))
    }

    fn issue(&mut self, op: Op, target: u16, address: u64, size: usize, data: Option<&[u8]>) -> Result<u32, Error> {
        check_id(target, self.peers)?;
        self.check_span(address, size)?;
        if size == 0 || self.segmentation.first(address, size as u64) < size as u64 {
            let remedy = format!(
                "from there, one of {} takes 1 to {}",
                self.layer.name,
                self.segmentation.first(address, self.longest)
            );
            return Err(refusal(format!("{size} bytes at {address:#x} are not one transaction"), remedy));
        }
        let in_use = || {
            refusal(
                format!("all {} tags are in use", self.open.len()),
                "wait for a response, or raise `endpoint.outstanding`",
            )
        };
        let tag = self.free_tags.pop_front().ok_or_else(in_use)?;
        self.open.insert(tag, target);
        let access = Access::new(op, self.id, target, tag, address, size as u16);
        self.peer.request(Request { access, data: data.map(Into::into), sideband: Sideband::BLANK });
        Ok(tag.into())
    }

    /// One cycle of its clock, in which it may send a flit or frame, with any message bits. A cycle is a flit's time, or on
    /// Ethernet that of 64 B.
    pub fn tick(&mut self) -> Result<Option<(Vec<u8>, u8)>, Error> {
        if let Some(again) = self.duplicate.take() {
            return Ok(Some(again));
        }
        let sent = self.peer.tick(&mut self.mail);
        self.serve()?;
        let Some(Unit { mut bytes, message_bits, has_payload }) = sent else { return Ok(None) };
        let len = bytes.len();
        match self.faults.pop_front_if(|_| has_payload) {
            Some(Fault::Corrupt) => [0, 3].into_iter().for_each(|apart| bytes[len / 2 + apart] ^= 0x5A),
            Some(Fault::Flip(bit)) => bytes[bit as usize / 8 % len] ^= 1 << (bit % 8),
            Some(Fault::Drop) => return Ok(None),
            Some(Fault::Duplicate) => self.duplicate = Some((bytes.clone(), message_bits)),
            Some(Fault::Poison) | None => {}
        }
        Ok(Some((bytes, message_bits)))
    }

    /// Takes a flit or frame from the other end. It treats damage as hardware does, and fails on what would end its link.
    pub fn receive(&mut self, bytes: &[u8], message_bits: u8) -> Result<(), Error> {
        self.layer.check_length(bytes)?;
        check_message_bits(self.layer, message_bits)?;
        let dropped =
            |violation| refusal(format!("the link partner drops all traffic after {violation}"), "a monitor says more");
        self.peer.receive(bytes, message_bits, &mut self.mail).map_err(dropped)?;
        self.serve()
    }

    fn serve(&mut self) -> Result<(), Error> {
        for Request { access, data, sideband } in std::mem::take(&mut self.mail.requests) {
            if u64::from(access.len) > self.longest {
                return Err(refusal(
                    format!("a request is for {} bytes", access.len),
                    format!("ask for {} at most", self.longest),
                ));
            }
            let data = self.memory.execute(&access, data.as_deref().unwrap_or_default());
            if !access.posted {
                self.peer.respond(&access, Response { tag: access.tag, status: Status::Okay, data, sideband });
            }
        }
        for Response { tag, status, data, .. } in std::mem::take(&mut self.mail.responses) {
            let stray =
                || refusal(format!("a response has the tag {tag}, which no request has"), "a monitor says more");
            let source = self.open.remove(&tag).ok_or_else(stray)?;
            let poisoned = status == Status::Poisoned;
            let code = if poisoned { 0 } else { status as u8 };
            let mut response = flitwise_protocol::monitor::received_response(source, self.id, tag, code, data);
            response.poisoned = poisoned;
            self.done.push_back(response);
            self.free_tags.push_back(tag);
        }
        let failed =
            |target| refusal(format!("the connection to accelerator {target} has failed"), "acknowledge its PDUs");
        self.mail.abandoned.pop().map(failed).map_or(Ok(()), Err)
    }

    /// The next response to one of its requests, with just the bytes that were asked for.
    pub fn poll(&mut self) -> Option<Transaction> {
        self.done.pop_front()
    }

    /// How many of its requests wait for a response.
    pub fn outstanding(&self) -> usize {
        self.open.len()
    }

    /// Bytes of its memory, which starts as zeros.
    pub fn peek(&self, address: u64, size: usize) -> Result<Vec<u8>, Error> {
        self.check_span(address, size).map(|()| self.memory.read(address, size).into())
    }

    /// Sets bytes of its memory.
    pub fn poke(&mut self, address: u64, data: &[u8]) -> Result<(), Error> {
        self.check_span(address, data.len()).map(|()| self.memory.write(address, data))
    }

    fn check_span(&self, address: u64, size: usize) -> Result<(), Error> {
        if size <= MAX_AT_ONCE && u128::from(address) + size as u128 <= 1 << self.address_bits.min(63) {
            return Ok(());
        }
        let remedy = format!("keep addresses to {} bits, and sizes to 1 GiB", self.address_bits.min(63));
        Err(refusal(format!("{size} bytes at {address:#x} are out of reach"), remedy))
    }

    /// Queues a fault.
    pub fn inject(&mut self, fault: Fault) -> Result<(), Error> {
        match fault {
            Fault::Poison if self.peer.poison() => {}
            Fault::Poison => return Err(refusal(format!("{} has no poison", self.layer.name), "choose another fault")),
            _ => self.faults.push_back(fault),
        }
        Ok(())
    }
}

fn check_id(id: u16, peers: u16) -> Result<(), Error> {
    if id < peers {
        Ok(())
    } else {
        Err(refusal(format!("there is no accelerator {id}"), format!("choose from 0 to {}", peers - 1)))
    }
}
