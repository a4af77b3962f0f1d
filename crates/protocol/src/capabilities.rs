//! What the pod must know about a fabric.

use serde::{Deserialize, Serialize};

use super::{CLASSES, Coding, LoadBalancing, Order, RecoveryPolicy};
use flitwise_base::transaction::{ENGINES, Engine, Status};
use flitwise_base::units::{Bytes, Picos};

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Links that stand in for each port of the scenario. They share its `endpoint.outstanding`.
    pub links_per_port: usize,
    pub ports_per_stack: usize,
    /// Whether a stack chooses among its ports by a policy of its own.
    pub picks_port: bool,
    /// Whether its switches choose among equal paths by a hash, and not by the destination.
    pub hashes_paths: bool,
    /// The most transactions that one stack can tell apart.
    pub tags: u32,
    /// How many of them it may be down to in a round trip, for its credits, its window or a slow hop of its own.
    pub min_in_flight: u64,
    /// Of an address at its target.
    pub address_bits: u32,
    /// By engine.
    pub segmentation: [Segmentation; ENGINES],
    /// Set if a write may go unanswered, to be confirmed by a later request on its path.
    pub posting: Option<Confirm>,
    /// Whether its stacks queue copies apart from other requests.
    pub has_copy_class: bool,
    /// The aligned block that one set of byte enables covers. Without any, a write has no holes.
    pub enables: Option<u64>,
    /// Whether a swap, with or without a comparison, always returns the old value.
    pub swaps_return: bool,
    /// How it answers an access that is not permitted.
    pub refusal: Status,
    /// Where remote loads may be cached: the bytes of a line, and how many lines.
    pub cache: Option<(u64, usize)>,
    /// Without them, a message is a write.
    pub has_messages: bool,
    /// Whether it carries the management engine's accesses.
    pub has_registers: bool,
    pub coding: Coding,
    /// The least time from sending a packet to its arrival.
    pub link_delay: Picos,
    /// `switch.latency` less the switch's own PHYs.
    pub core_delay: Picos,
    /// The longest that the fabric's own recovery can hold up all traffic.
    pub stall_timeout: Picos,
    pub recovery: RecoveryPolicy,
    /// To encrypt what leaves a stack, and again to decrypt what arrives.
    pub cipher_delay: Picos,
    /// The most that a transaction can wait behind on the line once it has been packed.
    pub longest_packet: Bytes,
    /// Whether a switch sends a packet on before all of it has arrived.
    pub cuts_through: bool,
    pub class_names: [&'static str; CLASSES],
}

impl Capabilities {
    /// One link and one stack for each port, every engine treated alike, and every request answered.
    pub fn plain(
        segmentation: Segmentation,
        coding: Coding,
        [link_delay, core_delay]: [Picos; 2],
        stall_timeout: Picos,
        recovery: RecoveryPolicy,
    ) -> Self {
        Self {
            links_per_port: 1,
            ports_per_stack: 1,
            picks_port: false,
            hashes_paths: false,
            tags: 1 << 16,
            min_in_flight: u64::MAX,
            address_bits: 64,
            segmentation: [segmentation; ENGINES],
            posting: None,
            has_copy_class: false,
            enables: None,
            swaps_return: false,
            refusal: Status::ProtectionViolation,
            cache: None,
            has_messages: false,
            has_registers: false,
            coding,
            link_delay,
            core_delay,
            stall_timeout,
            recovery,
            cipher_delay: Picos(0),
            longest_packet: Bytes(1280),
            cuts_through: false,
            class_names: ["0", "1", "2", "3", "4", "5", "6", "7"],
        }
    }

    pub fn tags_per_port(&self) -> u32 {
        self.tags * self.links_per_port as u32 / self.ports_per_stack as u32
    }

    #[must_use]
    pub fn with_segmentation(mut self, engine: Engine, segmentation: Segmentation) -> Self {
        self.segmentation[engine as usize] = segmentation;
        self
    }

    /// Limits the cores' transactions to `bytes`, which belongs to the accelerator and not to the fabric.
    #[must_use]
    pub fn with_store_size(mut self, bytes: u64) -> Self {
        let segmentation = &mut self.segmentation[Engine::Cores as usize];
        segmentation.block = segmentation.block.min(bytes);
        segmentation.partial.1 = segmentation.partial.1.min(bytes);
        self
    }

    /// With the user's policy over the fabric's own, and each order that of a whole stack.
    #[must_use]
    pub fn spread(mut self, policy: Option<LoadBalancing>) -> Self {
        let paths = if self.picks_port { 1 } else { self.ports_per_stack };
        for Segmentation { spreading, order, .. } in &mut self.segmentation {
            *spreading = policy.unwrap_or(*spreading);
            *order = order.over(paths, *spreading);
        }
        self
    }
}

/// How an issuer learns that the posted writes of an operation are done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Confirm {
    /// The last on each link is not posted.
    LastWrite,
    /// A flush follows the last on each link.
    Flush,
}

/// How an operation becomes transactions, and how those are spread over ports. Sizes are powers of two.
#[derive(Clone, Copy, Debug)]
pub struct Segmentation {
    /// A transaction stays inside one aligned block of this many bytes.
    pub block: u64,
    /// One that is not whole words stays inside a smaller block: (word, block).
    pub partial: (u64, u64),
    /// The bytes that keep to one port when spreading is by block. No fewer than a block.
    pub line: u64,
    pub spreading: LoadBalancing,
    /// Along one path.
    pub order: Order,
}

impl Segmentation {
    /// Each block is a line of its own.
    pub fn blocks(block: u64, order: Order) -> Self {
        Self { block, partial: (1, block), line: block, spreading: LoadBalancing::Block, order }
    }

    /// The length of the first transaction of `size` bytes at `address`.
    #[inline(always)]
    pub fn first(&self, address: u64, size: u64) -> u64 {
        let within = |block: u64| size.min(block - (address & (block - 1)));
        let (len, (word, block)) = (within(self.block), self.partial);
        if (address | len) & (word - 1) == 0 { len } else { within(block) }
    }
}
