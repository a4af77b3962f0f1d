//! What a configured fabric offers: a small core that every run needs, and two optional parts.

use flitwise_base::transaction::{Access, EndpointId};
use flitwise_base::units::Picos;
use serde_json::Value;

use crate::anatomy::{CodedPacket, Layer, Stages};
use crate::capabilities::Capabilities;
use crate::counters::Counters;
use crate::link::{DeviceKind, Identity, LinkEnd};
use crate::monitor::SentUnit;
use crate::stack::Stack;
use crate::standalone::{OnWire, StandalonePort};
use crate::switch_port::SwitchPort;
use crate::usage::Usage;

/// A fabric whose keys have been resolved, and which builds the stacks and switch ports of a pod.
///
/// Its [`Descriptor`](crate::Descriptor) configures it. The simulator then reads `capabilities`, and calls `stack` and
/// `switch_port` for every port. After the run it calls `periodic_usage`, `review` and `efficiencies`.
pub trait Fabric: 'static {
    /// What crosses a link in one piece.
    type Packet: Send + OnWire;
    type Stack: Stack<Packet = Self::Packet>;
    type SwitchPort: SwitchPort<Packet = Self::Packet>;

    fn capabilities(&self) -> Capabilities;

    /// Describes what one port of the scenario is made of, in a few characters such as `4 x 200G`.
    fn describe_port(&self) -> String;

    /// Builds a stack of accelerator `id`, with one of `links` for each of its ports. The links are already up.
    fn stack(&self, id: EndpointId, links: Vec<LinkEnd>) -> Self::Stack;

    /// Builds a switch port on a link that is already up.
    fn switch_port(&self, link: LinkEnd) -> Self::SwitchPort;

    /// Names the fixed delays on a transaction's way over a link whose cable takes `propagation`. By default the stack
    /// has none, and the link has one.
    fn stages(&self, propagation: Picos) -> Stages {
        Stages {
            sending: Vec::new(),
            receiving: Vec::new(),
            link: vec![("the link layer and the PHY at both ends", self.capabilities().link_delay - propagation)],
            before_line: "it waits for the line",
            on_line: "it goes on the line",
        }
    }

    /// Returns what one port sends in `elapsed` whatever the traffic, such as alignment markers. Those bytes are
    /// counted, and not simulated.
    fn periodic_usage(&self, _elapsed: Picos) -> Usage {
        Usage::default()
    }

    /// Brings a link up between two ends, and returns the identity that each then believes its partner to have.
    /// Returns `None` if the protocol has no discovery messages.
    fn discover(&self, _ends: [Identity; 2]) -> Option<[Identity; 2]> {
        None
    }

    /// Returns the labels that switches hash to choose among equal paths, for a request and for its response. Returns
    /// `None` if they choose by the destination alone.
    fn flow_labels(&self, _request: &Access) -> Option<[u32; 2]> {
        None
    }

    /// Returns the port of a stack that takes over an access whose own port does not lead to its target. `working` has a
    /// bit for each port of the stack that does. Returns `None` if ports do not fail over.
    fn detour(&self, _target: EndpointId, _address: u64, _working: u128) -> Option<u8> {
        None
    }

    /// Warns of what the counters of a finished run show, such as an assumed timer that shaped the result.
    fn review(&self, _counters: &Counters, _warnings: &mut Vec<String>) {}

    /// Returns the share of payload by other ways of counting than `wire_bytes`, such as that of the protocol's own
    /// documents. Each share has its name in the JSON result.
    fn efficiencies(&self, _counters: &Counters, _payload: u64) -> Vec<(&'static str, f64)> {
        Vec::new()
    }

    /// Prefetches the memory that a link's `next` packet points to. The packet `after` that is given too, for a second
    /// level of pointers.
    fn prefetch(_next: Option<&Self::Packet>, _after: Option<&Self::Packet>) {}

    /// Returns the bytes of a packet that may hold part of a transaction, for [`Explain`] to take apart. Packets have
    /// bytes only at the `wire` fidelity.
    fn bytes(_packet: &Self::Packet) -> Option<Vec<u8>> {
        None
    }

    /// Returns the part that the `explain` command needs, if the fabric has it.
    fn explain(&self) -> Option<&dyn Explain> {
        None
    }

    /// Returns the part that captures and test benches need. A fabric has it if its descriptor lists a stream layer.
    fn verify(&self) -> Option<&dyn Verify> {
        None
    }
}

/// Takes a fabric's packets apart, for people to read.
pub trait Explain {
    /// Returns the headers and data of each of the packets that one link has carried, from their bytes alone. A packet
    /// that holds no part of a transaction has none.
    fn dissect(&self, packets: &[&[u8]]) -> Vec<Vec<Layer>>;

    /// Returns the codewords and lanes of a packet, as if it started a group of codewords. Returns `None` if the
    /// physical layer is not public.
    fn coded(&self, _packet: &[u8]) -> Option<CodedPacket> {
        None
    }
}

/// What captures, monitors and test benches need of a fabric.
pub trait Verify {
    /// Returns what the ends of a link have agreed on and its bytes do not show. The near end is an accelerator, and
    /// the far end is `partner`. A capture stores the value, and a [`StreamLayer`](crate::StreamLayer) reads it.
    fn link_parameters(&self, partner: DeviceKind) -> Value;

    /// Returns what the ends of that link have sent before time 0, to bring it up.
    fn start_up(&self, _partner: DeviceKind) -> Vec<SentUnit> {
        Vec::new()
    }

    /// Builds one standalone port of accelerator `id`, for a test bench.
    fn standalone_port(&self, id: EndpointId) -> Box<dyn StandalonePort>;

    /// Builds a standalone port that has a transaction layer and no data link, if the protocol defines that boundary.
    fn standalone_tl_port(&self, _id: EndpointId) -> Option<Box<dyn StandalonePort>> {
        None
    }
}
