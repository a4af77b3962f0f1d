//! The contents of a SimAI workload.

use std::collections::BTreeMap;

use flitwise_base::units::Picos;

use crate::collective_kind::Collective;

/// Files give a few nanoseconds to a pass that has no compute.
pub const MAX_PLACEHOLDER_COMPUTE: Picos = Picos::from_nanos(10);

/// The first word of a file. It sets the order of the passes and which ranks communicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parallelism {
    Micro,
    Data,
    Model,
    Inference,
    Transformer,
    TransformerWithRecomputation,
    DataModel,
    ModelData,
    Customized,
    Dlrm,
    DlrmEnhanced,
}

/// One iteration of a job, as a file describes it.
pub struct Iteration {
    /// The name of the file, for messages.
    pub name: String,
    pub header: Header,
    pub rows: Vec<Row>,
    /// The shape of the network, from `workload.dimensions`, if the groups depend on it.
    pub dimensions: Option<Vec<u32>>,
}

/// The first line of a file.
pub struct Header {
    pub parallelism: Parallelism,
    /// The size of a tensor-parallel group.
    pub tensor: Option<u32>,
    /// The size of an expert-parallel group.
    pub expert: Option<u32>,
    /// The number of pipeline stages.
    pub stages: u32,
    /// The number of chunks into which a stage divides the rows of a micro-batch.
    pub virtual_stages: usize,
    /// The number of micro-batches, for each of which the file repeats its rows.
    pub micro_batches: usize,
    /// The size of one rank's message to another stage.
    pub message_bytes: u64,
    pub ranks: Option<u32>,
    /// Whether the header has `mode: 1`, which marks AICB's inference workloads.
    pub is_inference: bool,
    /// Whether the header has a key that SimAI added to ASTRA-sim's format.
    pub has_simai_keys: bool,
    /// The checkpoint row from which the forward pass is repeated, keyed by each row that starts such a recomputation.
    pub recomputations: BTreeMap<usize, usize>,
    /// The last row of a DLRM's bottom MLP.
    pub last_bottom_row: usize,
}

/// One line of a file after the header, which stands for one layer.
pub struct Row {
    pub name: Box<str>,
    pub forward: Work,
    pub input_gradient: Work,
    pub weight_gradient: Work,
    /// The time to apply the result of each of its collectives.
    pub update: Picos,
    /// The file's parallelism, or under `HYBRID_CUSTOMIZED` the row's own.
    pub parallelism: Parallelism,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pass {
    Forward,
    InputGradient,
    WeightGradient,
}

impl Pass {
    pub const ALL: [Self; 3] = [Self::Forward, Self::InputGradient, Self::WeightGradient];

    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::InputGradient => "input-gradient",
            Self::WeightGradient => "weight-gradient",
        }
    }
}

/// What one row does in one pass.
#[derive(Clone, Copy)]
pub struct Work {
    pub compute: Picos,
    pub call: Option<RowCollective>,
}

#[derive(Clone, Copy)]
pub struct RowCollective {
    pub collective: Collective,
    pub scope: Scope,
    /// The collective's size, as the file writes it.
    pub size: u64,
}

/// Which kind of parallel group takes part in a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Model,
    Data,
    Expert,
    ExpertData,
}

/// One pass of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub row: usize,
    pub pass: Pass,
}

impl Scope {
    pub fn is_expert(self) -> bool {
        matches!(self, Self::Expert | Self::ExpertData)
    }
}

impl Work {
    /// Returns whether the pass neither computes nor communicates.
    pub fn is_placeholder(self) -> bool {
        self.compute <= MAX_PLACEHOLDER_COMPUTE && self.call.is_none_or(|call| call.size == 0)
    }
}

impl Row {
    pub fn work(&self, pass: Pass) -> Work {
        match pass {
            Pass::Forward => self.forward,
            Pass::InputGradient => self.input_gradient,
            Pass::WeightGradient => self.weight_gradient,
        }
    }
}

impl Iteration {
    pub fn work(&self, cell: Cell) -> Work {
        self.rows[cell.row].work(cell.pass)
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        (0..self.rows.len()).flat_map(|row| Pass::ALL.map(|pass| Cell { row, pass }))
    }

    /// Lists the collectives in the file, apart from the placeholders of size 0.
    pub fn calls(&self) -> impl Iterator<Item = (Cell, RowCollective)> {
        self.cells().filter_map(|cell| Some((cell, self.work(cell).call.filter(|call| call.size > 0)?)))
    }

    /// Returns whether any collective runs in expert-parallel groups, or across them.
    pub fn has_experts(&self) -> bool {
        self.calls().any(|(_, call)| call.scope.is_expert())
    }
}
