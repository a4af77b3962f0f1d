//! The contents of a connection matrix.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::support::text::counted;
use flitwise_base::transaction::Engine;
use flitwise_base::units::{Bytes, Time};

use crate::trace_summary::{TraceFormat, TraceSummary};
use crate::workload::WorkloadInfo;

/// The flows to one target lie one after another in its memory, each starting at a multiple of this.
pub const FLOW_ALIGNMENT: u64 = 256;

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

/// One activation of a trigger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Activation {
    pub trigger: u32,
    /// The number of the activation, counted from 1.
    pub count: u32,
}

impl Matrix {
    /// Describes the matrix as a workload whose flows this engine issues.
    pub fn info(&self, engine: Engine) -> WorkloadInfo {
        let Matrix { name, nodes, flows, triggers } = self;
        let mut reading = TraceSummary::new(TraceFormat::Htsim, *nodes, "that of one flow, in bytes");
        reading.nodes = flows.len() as u64;
        let mut extents = vec![0; *nodes as usize];
        let mut payload = 0;
        for flow in flows {
            reading.add_communication("flow", flow.size);
            extents[flow.target as usize] += flow.size.next_multiple_of(FLOW_ALIGNMENT);
            payload += flow.size;
        }
        WorkloadInfo {
            trace: Some(reading),
            description: format!(
                "htsim matrix {name}: {}, {}",
                counted(flows.len(), "flow"),
                counted(triggers.len(), "trigger")
            ),
            payload: Some(Bytes(payload)),
            operation_size: Bytes(payload / flows.len() as u64),
            extent: extents.into_iter().max().unwrap_or(0),
            engines: vec![engine],
            ..WorkloadInfo::default()
        }
    }

    /// Lists the activation that starts each flow, for the flows that wait for a trigger.
    pub fn activations(&self) -> impl Iterator<Item = Option<Activation>> {
        // This counts the flows so far that wait for each trigger.
        let mut waiting_flows = BTreeMap::<u32, u32>::new();
        self.flows.iter().map(move |flow| {
            let Start::OnTrigger(trigger) = flow.start else { return None };
            let position = waiting_flows.entry(trigger).or_default();
            *position += 1;
            let count = match self.triggers[&trigger] {
                Trigger::Oneshot => 1,
                Trigger::Multishot => *position,
                Trigger::Barrier(count) => count,
            };
            Some(Activation { trigger, count })
        })
    }

    /// Drops the nodes that no flow uses, and numbers the others from 0 in their order. Returns the warning that this
    /// was done to make the matrix fit in some `place`.
    pub fn renumber(&mut self, place: &str) -> String {
        let used: BTreeSet<u32> = self.flows.iter().flat_map(|flow| [flow.source, flow.target]).collect();
        let numbers: BTreeMap<u32, u32> = used.into_iter().zip(0..).collect();
        for flow in &mut self.flows {
            flow.source = numbers[&flow.source];
            flow.target = numbers[&flow.target];
        }
        let declared = std::mem::replace(&mut self.nodes, numbers.len() as u32);
        format!("{declared} nodes are more than {place} has, so the {} in use are renumbered in order", self.nodes)
    }
}
