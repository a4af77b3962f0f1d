//! What the simulator must know of a configured fabric.

use flitwise_base::coding::Coding;
use flitwise_base::config::choices;
use flitwise_base::transaction::{ENGINES, Engine, Status};
use flitwise_base::units::{BitRate, Bytes, Picos};

use crate::fault::OptionalFaults;
use crate::order::{LoadBalancing, Order};
use crate::port_counters::CLASSES;
use crate::recovery::RecoveryPolicy;

/// The limits, features and delays of a fabric. A fabric starts from [`Capabilities::plain`], and overrides fields.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// The links that make up each port of the scenario. They share the port's `endpoint.outstanding`.
    pub links_per_port: usize,
    pub ports_per_stack: usize,
    /// Whether a stack chooses among its ports by a policy of its own. Otherwise the accelerator chooses.
    pub picks_port: bool,
    /// The most outstanding transactions that one stack can tell apart.
    pub tags: u32,
    /// The fewest transactions that a stack may be limited to in one round trip, by its credits, its window or a slow
    /// internal hop.
    pub min_in_flight: u64,
    /// The width of an address at its target.
    pub address_bits: u32,
    /// How each engine's operations become transactions, indexed by [`Engine`].
    pub segmentation: [Segmentation; ENGINES],
    /// How posted writes are confirmed by a later request on their path, or `None` if every write has a response.
    pub posting: Option<Confirm>,
    /// Whether stacks queue copies apart from other requests.
    pub has_copy_class: bool,
    /// The bytes of the aligned block that one set of byte enables covers. With `None`, a write cannot have holes.
    pub byte_enable_block: Option<u64>,
    /// Whether a swap, with or without a comparison, always returns the old value.
    pub swaps_return: bool,
    /// The status of an access that is not permitted.
    pub denied_status: Status,
    /// The cache of remote loads, if there is one.
    pub cache: Option<CacheGeometry>,
    /// Whether the protocol has messages. Without them, a message is sent as a write.
    pub has_messages: bool,
    /// Whether the fabric carries the management engine's accesses to registers.
    pub has_registers: bool,
    pub optional_faults: OptionalFaults,
    pub coding: Coding,
    /// The data rate of one lane of a link, which decides how far copper reaches.
    pub lane_rate: BitRate,
    /// The shortest time from sending a packet to its arrival.
    pub link_delay: Picos,
    /// The delay of a switch's core, which is `switch.latency` less the switch's own PHYs.
    pub core_delay: Picos,
    /// The longest time for which the fabric's own recovery can hold up all traffic.
    pub stall_timeout: Picos,
    pub recovery: RecoveryPolicy,
    /// The time to encrypt what leaves a stack, and again to decrypt what arrives.
    pub cipher_delay: Picos,
    /// The most bytes that a transaction can have to wait behind on the line, once it has been packed.
    pub longest_packet: Bytes,
    /// Whether a switch starts to forward a packet before all of it has arrived.
    pub cuts_through: bool,
    /// The name of each traffic class in telemetry. An unused class has an empty name.
    pub class_names: [&'static str; CLASSES],
}

/// The dimensions of a cache of remote loads.
#[derive(Clone, Copy, Debug)]
pub struct CacheGeometry {
    pub line_bytes: u64,
    pub lines: usize,
}

/// The times that every fabric must give. [`Capabilities`] describes each.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub link_delay: Picos,
    pub core_delay: Picos,
    pub stall_timeout: Picos,
}

impl Capabilities {
    /// Returns the number of links that one stack drives, which share its tags.
    #[inline]
    pub fn links_per_stack(&self) -> usize {
        self.links_per_port * self.ports_per_stack
    }

    /// Describes a fabric that has one link and one stack for each port, treats every engine alike, answers every
    /// request, and has no optional feature.
    pub fn plain(segmentation: Segmentation, coding: Coding, timing: Timing, recovery: RecoveryPolicy) -> Self {
        Self {
            links_per_port: 1,
            ports_per_stack: 1,
            picks_port: false,
            tags: 1 << 16,
            min_in_flight: u64::MAX,
            address_bits: 64,
            segmentation: [segmentation; ENGINES],
            posting: None,
            has_copy_class: false,
            byte_enable_block: None,
            swaps_return: false,
            denied_status: Status::ProtectionViolation,
            cache: None,
            has_messages: false,
            has_registers: false,
            optional_faults: OptionalFaults::NONE,
            coding,
            lane_rate: coding.rate,
            link_delay: timing.link_delay,
            core_delay: timing.core_delay,
            stall_timeout: timing.stall_timeout,
            recovery,
            cipher_delay: Picos(0),
            longest_packet: Bytes(1280),
            cuts_through: false,
            class_names: ["0", "1", "2", "3", "4", "5", "6", "7"],
        }
    }

    /// Returns the most transactions that can be outstanding on one port of the scenario.
    pub fn tags_per_port(&self) -> u32 {
        self.tags * self.links_per_port as u32 / self.ports_per_stack as u32
    }

    #[must_use]
    pub fn with_segmentation(mut self, engine: Engine, segmentation: Segmentation) -> Self {
        self.segmentation[engine as usize] = segmentation;
        self
    }

    /// Limits the cores' transactions to `bytes`, a limit that belongs to the accelerator and not to the fabric.
    #[must_use]
    pub fn with_store_size(mut self, bytes: u64) -> Self {
        let segmentation = &mut self.segmentation[Engine::Cores as usize];
        segmentation.block = segmentation.block.min(bytes);
        segmentation.partial_block = segmentation.partial_block.min(bytes);
        self
    }

    /// Replaces the fabric's load balancing with the user's `policy`, if there is one. Each engine's order then becomes
    /// that of a whole stack, and not of one of its ports.
    #[must_use]
    pub fn with_load_balancing(mut self, policy: Option<LoadBalancing>) -> Self {
        let paths = if self.picks_port { 1 } else { self.ports_per_stack };
        for Segmentation { load_balancing, order, .. } in &mut self.segmentation {
            *load_balancing = policy.unwrap_or(*load_balancing);
            *order = order.over(paths, *load_balancing);
        }
        self
    }
}

/// How a source learns that the posted writes of an operation are done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirm {
    /// The last write on each link is not posted.
    LastWrite,
    /// A flush follows the last write on each link.
    Flush,
}

choices!(Confirm { LastWrite = "last-write", Flush = "flush" });

/// How an operation is split into transactions, and how those are balanced over ports. Sizes are powers of two.
#[derive(Clone, Copy, Debug)]
pub struct Segmentation {
    /// A transaction stays inside one aligned block of this many bytes.
    pub block: u64,
    /// The bytes of a word. Only a transaction of whole, aligned words may use all of `block`.
    pub word: u64,
    /// A transaction that is not whole, aligned words stays inside one aligned block of this many bytes.
    pub partial_block: u64,
    /// The bytes that keep to one port under [`LoadBalancing::Block`]. A line is at least a block.
    pub line: u64,
    pub load_balancing: LoadBalancing,
    /// The order that one path keeps.
    pub order: Order,
}

impl Segmentation {
    /// Splits operations at multiples of `block` bytes, and chooses a port for each block.
    pub fn blocks(block: u64, order: Order) -> Self {
        debug_assert!(block.is_power_of_two());
        Self { block, word: 1, partial_block: block, line: block, load_balancing: LoadBalancing::Block, order }
    }

    /// Counts the lines of addresses that an operation of `size` bytes at `address` touches.
    #[inline]
    pub fn lines(&self, address: u64, size: u64) -> u64 {
        (address % self.line + size.max(1)).div_ceil(self.line)
    }

    /// Returns the length of the first transaction of an operation of `size` bytes at `address`.
    #[inline(always)]
    pub fn first(&self, address: u64, size: u64) -> u64 {
        let within = |block: u64| size.min(block - (address & (block - 1)));
        let len = within(self.block);
        if (address | len) & (self.word - 1) == 0 { len } else { within(self.partial_block) }
    }
}
