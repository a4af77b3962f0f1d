//! The contents of a connection matrix.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::units::Time;

#[derive(Clone, Debug, Default)]
pub struct Matrix {
    /// The name of the file, for messages.
    pub name: String,
    pub nodes: u32,
    pub flows: Vec<Flow>,
    /// The triggers, keyed by their IDs.
    pub triggers: BTreeMap<u32, Trigger>,
}

#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub source: u32,
    pub target: u32,
    pub size: u64,
    pub start: Start,
    /// The trigger that the source activates when the whole flow has been acknowledged.
    pub send_done_trigger: Option<u32>,
    /// The trigger that the target activates when the whole flow has arrived.
    pub recv_done_trigger: Option<u32>,
    /// The connection of a flow that is a message. The messages of one connection are sent one after another.
    pub connection: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub enum Start {
    At(Time),
    OnTrigger(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// The trigger starts all its flows at once. It may be activated only once.
    Oneshot,
    /// The trigger starts its next flow at each activation.
    Multishot,
    /// The trigger starts all its flows once it has been activated this many times.
    Barrier(u32),
}

impl Matrix {
    /// Drops the nodes that no flow uses, and numbers the others from 0 in their order.
    pub fn renumber(&mut self) {
        let used: BTreeSet<u32> = self.flows.iter().flat_map(|flow| [flow.source, flow.target]).collect();
        let numbers: BTreeMap<u32, u32> = used.into_iter().zip(0..).collect();
        for flow in &mut self.flows {
            flow.source = numbers[&flow.source];
            flow.target = numbers[&flow.target];
        }
        self.nodes = numbers.len() as u32;
    }
}
