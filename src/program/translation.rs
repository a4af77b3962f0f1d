//! Translates a virtual address to memory, after the example in UALink 1.0 §1.4.1. The other fabrics leave this open.
//!
//! ```text
//! virtual ── MMU ─┬─ system address, in this accelerator's memory
//!                 └─ network address: accelerator, offset ══ link MMU: may this source? ── system address
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use flitwise_base::transaction::{EndpointId, MAX_ACCELERATORS, Status};
use serde::{Deserialize, Serialize};

pub const PAGE_BYTES: u64 = 4096;
/// A network address has the number of an accelerator above this many bits of offset.
const OFFSET_BITS: u32 = 42;
/// The size of the shared heap, whose offsets start at 0, and of the private heap, which follows it.
pub const HEAP_BYTES: u64 = 1 << 38;
/// The offset of the barrier's words, which are in the last page of the shared heap.
pub const BARRIER_OFFSET: u64 = HEAP_BYTES - PAGE_BYTES;
/// The system address of the shared heap.
const SYSTEM_BASE: u64 = 1 << 40;
/// The offset of the first export.
const FIRST_EXPORT: u64 = 2 * HEAP_BYTES;
/// Every offset that leaves an accelerator is below this.
pub const EXTENT: u64 = SYSTEM_BASE + 2 * HEAP_BYTES;
/// The virtual address of the first import. Below it are the windows onto each accelerator's heaps.
const FIRST_IMPORT: u64 = (2 * MAX_ACCELERATORS as u64) << OFFSET_BITS;
/// Virtual addresses have 57 bits.
const MAX_VIRTUAL_ADDRESS: u64 = (1 << 57) - 1;

const NOT_EXPORTED: &str = "the address that was imported is not one that an export gave";
const NOT_MAPPED: &str = "the address is not mapped";

/// How the addresses that cross the fabric relate to a target's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Addressing {
    /// The target translates each offset, and checks that the source may use it.
    #[default]
    Translated,
    /// The offset is the system address, and nothing is checked.
    Flat,
}

/// What other accelerators may do to an exported array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// Others may load and copy from the array.
    Read,
    /// Others may also store and copy to the array, and apply atomics to it.
    ReadWrite,
}

/// Where a virtual address leads: into this accelerator's memory, or across the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Physical {
    System(u64),
    Network { target: EndpointId, offset: u64 },
}

/// The addresses that one remote access went through.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AddressTranslation {
    pub virtual_address: u64,
    pub network_address: u64,
    pub offset: u64,
    pub system_address: u64,
}

/// Returns the virtual address of an accelerator's heaps. All numbers that no pod has share one window, which leads
/// nowhere.
pub fn heap_window(accelerator: usize) -> u64 {
    (accelerator.min(MAX_ACCELERATORS as usize) as u64 + 1) << OFFSET_BITS
}

pub fn network_address(target: EndpointId, offset: u64) -> u64 {
    u64::from(target) << OFFSET_BITS | offset
}

/// Returns the offset within a network address, or within a window onto an accelerator's heaps.
fn offset_of(address: u64) -> u64 {
    address % (1 << OFFSET_BITS)
}

/// An entry of the link MMU, which opens whole pages to some other accelerators.
struct Export {
    system_addresses: Range<u64>,
    sources: BTreeSet<usize>,
    permission: Permission,
}

/// An entry of the MMU, which maps virtual addresses to an export.
struct Import {
    network_address: u64,
    len: u64,
}

/// An accelerator's MMU, which translates its own accesses, and its link MMU, which translates those that arrive.
pub struct Translation {
    id: EndpointId,
    addressing: Addressing,
    /// Whether there is a route to each node.
    reaches: Vec<bool>,
    /// The imports, by their virtual addresses.
    imports: BTreeMap<u64, Import>,
    /// The exports, by their offsets. No offset is used twice, so an address that was revoked stays invalid.
    exports: BTreeMap<u64, Export>,
    next_export: u64,
}

impl Translation {
    pub fn new(id: EndpointId, addressing: Addressing, reaches: Vec<bool>) -> Self {
        Self { id, addressing, reaches, imports: BTreeMap::new(), exports: BTreeMap::new(), next_export: FIRST_EXPORT }
    }

    pub fn nodes(&self) -> usize {
        self.reaches.len()
    }

    /// Translates `len` bytes at a virtual address, as the MMU does. An error says why they are not mapped.
    pub fn translate(&self, address: u64, len: u64) -> Result<Physical, String> {
        if address >= FIRST_IMPORT {
            return self.route(self.look_up_import(address, len)?, len);
        }
        let node = (address >> OFFSET_BITS).saturating_sub(1) as EndpointId;
        let offset = offset_of(address);
        if node == self.id {
            return Ok(Physical::System(SYSTEM_BASE + offset));
        }
        match self.addressing {
            Addressing::Flat => self.route(network_address(node, SYSTEM_BASE + offset), len),
            Addressing::Translated if offset < HEAP_BYTES => self.route(network_address(node, offset), len),
            Addressing::Translated => Err("another's private memory is not mapped until it is imported".into()),
        }
    }

    /// Returns the network address of imported bytes.
    fn look_up_import(&self, address: u64, len: u64) -> Result<u64, &'static str> {
        let (start, import) = self.imports.range(..=address).next_back().ok_or(NOT_MAPPED)?;
        if offset_of(import.network_address) < FIRST_EXPORT {
            return Err(NOT_EXPORTED);
        }
        if address - start + len > import.len {
            return Err(NOT_MAPPED);
        }
        Ok(import.network_address.saturating_add(address - start))
    }

    /// Finds where `len` bytes at a network address are. They can be this accelerator's, if it imports its own export.
    fn route(&self, network_address: u64, len: u64) -> Result<Physical, String> {
        let target = network_address >> OFFSET_BITS;
        let offset = offset_of(network_address);
        if offset + len > EXTENT {
            return Err(NOT_EXPORTED.into());
        }
        if target == u64::from(self.id) {
            let system_address = self.translate_incoming(self.id, offset, len, false).map_err(|_| NOT_MAPPED)?;
            return Ok(Physical::System(system_address));
        }
        match self.reaches.get(target as usize) {
            Some(true) => Ok(Physical::Network { target: target as EndpointId, offset }),
            Some(false) => Err(format!("there is no route to accelerator {target}, so its memory is not mapped")),
            None => Err(format!("the pod's accelerators end at {}", self.reaches.len() - 1)),
        }
    }

    /// Checks an access from `source` and returns its system address, as the link MMU does.
    pub fn translate_incoming(&self, source: EndpointId, offset: u64, len: u64, is_write: bool) -> Result<u64, Status> {
        if self.addressing == Addressing::Flat {
            return if offset >= SYSTEM_BASE { Ok(offset) } else { Err(Status::DecodeError) };
        }
        if offset + len <= HEAP_BYTES {
            return Ok(SYSTEM_BASE + offset);
        }
        let (start, export) = self.exports.range(..=offset).next_back().ok_or(Status::DecodeError)?;
        let system_address = export.system_addresses.start + (offset - start);
        if system_address + len > export.system_addresses.end {
            return Err(Status::DecodeError);
        }
        let is_permitted =
            export.sources.contains(&source.into()) && (!is_write || export.permission == Permission::ReadWrite);
        if is_permitted || source == self.id { Ok(system_address) } else { Err(Status::ProtectionViolation) }
    }

    /// Opens the pages of some system addresses to `sources`. Returns the network address of the first byte, or `None`
    /// if the offsets have run out.
    pub fn export(&mut self, bytes: Range<u64>, sources: BTreeSet<usize>, permission: Permission) -> Option<u64> {
        if self.addressing == Addressing::Flat {
            return Some(network_address(self.id, bytes.start));
        }
        let within_page = bytes.start % PAGE_BYTES;
        let pages = bytes.start - within_page..bytes.end.next_multiple_of(PAGE_BYTES);
        let offset = self.next_export;
        // An unmapped page follows each export.
        let next_export = offset + (pages.end - pages.start) + PAGE_BYTES;
        if next_export > EXTENT {
            return None;
        }
        self.next_export = next_export;
        self.exports.insert(offset, Export { system_addresses: pages, sources, permission });
        Some(network_address(self.id, offset + within_page))
    }

    /// Ends an export. Returns false if this accelerator has none at that network address.
    pub fn revoke(&mut self, network_address: u64) -> bool {
        if network_address >> OFFSET_BITS != u64::from(self.id) {
            return false;
        }
        let page = offset_of(network_address) & !(PAGE_BYTES - 1);
        self.addressing == Addressing::Flat || self.exports.remove(&page).is_some()
    }

    /// Maps `len` bytes at a network address. Returns their virtual address, or `None` if there is no room.
    pub fn import(&mut self, network_address: u64, len: u64) -> Option<u64> {
        let end_of_last = self.imports.last_key_value().map_or(FIRST_IMPORT, |(start, import)| start + import.len);
        // An unmapped page comes before each import.
        let address = end_of_last.next_multiple_of(PAGE_BYTES) + PAGE_BYTES + network_address % PAGE_BYTES;
        if len > EXTENT || address > MAX_VIRTUAL_ADDRESS {
            return None;
        }
        self.imports.insert(address, Import { network_address, len });
        Some(address)
    }
}
