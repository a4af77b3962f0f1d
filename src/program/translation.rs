//! From a virtual address to memory, after the example of UALink 1.0 §1.4.1. The other fabrics leave it open.
//!
//! ```text
//! virtual ── MMU ─┬─ system address, in this accelerator's memory
//!                 └─ network address: accelerator, offset ══ link MMU: may this source? ── system address
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use flitwise_base::transaction::{EndpointId, Status};

pub const PAGE: u64 = 4096;
/// A network address is a 10-bit accelerator above this many bits of offset.
const OFFSET_BITS: u32 = 42;
/// Of the heap that all may reach, and of the private heap after it.
pub const HEAP: u64 = 1 << 38;
/// The offset of the barrier's words, in the last page of the first heap.
pub const BARRIER: u64 = HEAP - PAGE;
/// The system address of the first heap.
const SYSTEM_BASE: u64 = 1 << 40;
/// The offset of the first export. The heap's offsets start at 0.
const EXPORTS: u64 = 2 * HEAP;
/// Every offset that leaves an accelerator is below this.
pub const EXTENT: u64 = SYSTEM_BASE + 2 * HEAP;
/// The virtual address of the first import, after a window for each accelerator's heaps and one for no accelerator.
const IMPORTS: u64 = 2048 << OFFSET_BITS;

const NOT_EXPORTED: &str = "the address that was imported is not one that an export gave";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Addressing {
    #[default]
    Translated,
    /// The offset is the system address, and nothing is checked.
    Flat,
}

/// What others may do to an exported array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// Loads and copies from it.
    Read,
    /// Stores and atomics too.
    ReadWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Physical {
    System(u64),
    Network { target: EndpointId, offset: u64 },
}

/// The addresses that one remote access went through.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trail {
    pub virtual_address: u64,
    pub network_address: u64,
    pub offset: u64,
    pub system_address: u64,
}

/// The virtual address of an accelerator's heaps.
pub fn window(accelerator: usize) -> u64 {
    (accelerator.min(1024) as u64 + 1) << OFFSET_BITS
}

pub fn network_address(target: EndpointId, offset: u64) -> u64 {
    u64::from(target) << OFFSET_BITS | offset
}

/// Whole pages, in the exporter's link MMU.
struct Export {
    system: Range<u64>,
    sources: BTreeSet<usize>,
    permission: Permission,
}

/// An accelerator's MMU and link MMU.
pub struct Translation {
    id: EndpointId,
    addressing: Addressing,
    /// By node: whether there is a route to it.
    reaches: Vec<bool>,
    /// By virtual address: its length and its network address.
    imports: BTreeMap<u64, (u64, u64)>,
    /// By offset. No offset is used twice, so an address that was revoked stays dead.
    exports: BTreeMap<u64, Export>,
    free_offset: u64,
}

impl Translation {
    pub fn new(id: EndpointId, addressing: Addressing, reaches: Vec<bool>) -> Self {
        Self { id, addressing, reaches, imports: BTreeMap::new(), exports: BTreeMap::new(), free_offset: EXPORTS }
    }

    pub fn nodes(&self) -> usize {
        self.reaches.len()
    }

    /// The MMU. An error says why the address is not mapped.
    pub fn translate(&self, address: u64, len: u64) -> Result<Physical, String> {
        let network = match self.imports.range(..=address).next_back() {
            Some((_, &(_, network))) if network % (1 << OFFSET_BITS) < EXPORTS => return Err(NOT_EXPORTED.into()),
            Some((start, &(size, network))) if address - start + len <= size => network.saturating_add(address - start),
            _ if address >= IMPORTS => return Err("the address is not mapped".into()),
            _ => {
                let (node, offset) =
                    ((address >> OFFSET_BITS).saturating_sub(1) as EndpointId, address % (1 << OFFSET_BITS));
                match self.addressing {
                    _ if node == self.id => return Ok(Physical::System(SYSTEM_BASE + offset)),
                    Addressing::Flat => network_address(node, SYSTEM_BASE + offset),
                    Addressing::Translated if offset < HEAP => network_address(node, offset),
                    Addressing::Translated => {
                        return Err("another's private memory is not mapped until it is imported".into());
                    }
                }
            }
        };
        let (target, offset) = (network >> OFFSET_BITS, network % (1 << OFFSET_BITS));
        match self.reaches.get(target as usize) {
            _ if offset + len > EXTENT => Err(NOT_EXPORTED.into()),
            _ if target == u64::from(self.id) => {
                let system = self.admit(self.id, offset, len, false);
                system.map(Physical::System).map_err(|_| "the address is not mapped".into())
            }
            Some(true) => Ok(Physical::Network { target: target as EndpointId, offset }),
            Some(false) => Err(format!("there is no route to accelerator {target}, so its memory is not mapped")),
            None => Err(format!("the pod's accelerators end at {}", self.reaches.len() - 1)),
        }
    }

    /// The link MMU. It gives the system address.
    pub fn admit(&self, source: EndpointId, offset: u64, len: u64, writes: bool) -> Result<u64, Status> {
        if self.addressing == Addressing::Flat {
            return Some(offset).filter(|&offset| offset >= SYSTEM_BASE).ok_or(Status::DecodeError);
        }
        if offset + len <= HEAP {
            return Ok(SYSTEM_BASE + offset);
        }
        let (start, export) = self.exports.range(..=offset).next_back().ok_or(Status::DecodeError)?;
        let system = export.system.start + (offset - start);
        match export.sources.contains(&source.into()) && (!writes || export.permission == Permission::ReadWrite) {
            _ if system + len > export.system.end => Err(Status::DecodeError),
            false if source != self.id => Err(Status::ProtectionViolation),
            _ => Ok(system),
        }
    }

    /// Gives the network address of `system`, unless the offsets have run out.
    pub fn export(&mut self, system: Range<u64>, sources: BTreeSet<usize>, permission: Permission) -> Option<u64> {
        if self.addressing == Addressing::Flat {
            return Some(network_address(self.id, system.start));
        }
        let (offset, within) = (self.free_offset, system.start % PAGE);
        let system = system.start - within..system.end.next_multiple_of(PAGE);
        // An unmapped page follows each.
        self.free_offset = Some(offset + (system.end - system.start) + PAGE).filter(|&end| end <= EXTENT)?;
        self.exports.insert(offset, Export { system, sources, permission });
        Some(network_address(self.id, offset + within))
    }

    /// Says whether the address was that of an export.
    pub fn revoke(&mut self, network: u64) -> bool {
        let page = (network % (1 << OFFSET_BITS)) & !(PAGE - 1);
        network >> OFFSET_BITS == u64::from(self.id)
            && (self.addressing == Addressing::Flat || self.exports.remove(&page).is_some())
    }

    /// Gives the virtual address, unless there is no room.
    pub fn import(&mut self, network: u64, len: u64) -> Option<u64> {
        let end = self.imports.last_key_value().map_or(IMPORTS, |(start, (len, _))| start + len);
        let address = end.next_multiple_of(PAGE) + PAGE + network % PAGE;
        (len <= EXTENT && address < 1 << 57).then(|| self.imports.insert(address, (len, network)))?;
        Some(address)
    }
}
