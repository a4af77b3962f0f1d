//! Shows from a rank's program that the rank cannot reach its next call in a group for some time.

use flitwise_base::units::Picos;

use super::nodes::Task;
use super::program::Program;

/// A forecast looks back from a call over at most this many nodes.
const MAX_NODES_SEARCHED: usize = 64;

/// Follows one rank through the calls of one of its communicators.
pub struct Forecast {
    communicator: u32,
    /// Whether no call can start much before the one that precedes it in the program.
    is_in_order: bool,
    /// The number of calls that the rank has reached, and that it has in all.
    reached_calls: u32,
    all_calls: u32,
    /// The search for the next call has got as far as this node, and has passed this many calls.
    next_node: u32,
    passed_calls: u32,
    /// The chain that was last found before the next call. It holds until the rank reaches the chain's first node.
    chain: Option<Chain>,
}

/// Nodes that must run one after another before a call.
#[derive(Clone, Copy)]
struct Chain {
    first_node: u32,
    time: Picos,
}

/// How far a rank has got.
#[derive(Clone, Copy)]
pub struct RankProgress<'a> {
    pub program: &'a Program,
    /// No node from this one on has started, unless it takes no time.
    pub first_untouched_node: u32,
}

impl Forecast {
    /// Makes a forecast for each communicator of a rank that has not started.
    pub fn for_each_communicator(program: &Program) -> Vec<Self> {
        let start = |communicator| Self {
            communicator,
            is_in_order: true,
            reached_calls: 0,
            all_calls: 0,
            next_node: 0,
            passed_calls: 0,
            chain: None,
        };
        let mut forecasts = Vec::from_iter((0..program.calls.len() as u32).map(start));
        let mut latest_nodes = vec![None; forecasts.len()];
        for node in 0..program.node_count() {
            let Task::Call { communicator } = program.task(node) else { continue };
            let forecast = &mut forecasts[communicator as usize];
            forecast.all_calls += 1;
            if let Some(previous) = latest_nodes[communicator as usize].replace(node) {
                forecast.is_in_order = forecast.is_in_order && comes_after(program, node, previous);
            }
        }
        forecasts
    }

    pub fn on_arrival(&mut self) {
        self.reached_calls += 1;
        self.chain = None;
    }

    /// Returns whether the rank is sure to reach no further call for `time`, or until it has finished one for which
    /// `is_awaited` holds. That is given the node and the communicator of a call.
    ///
    /// The proof is a chain of nodes before the next call that have not started, and that together take long enough.
    #[inline]
    pub fn is_clear_for(&mut self, time: Picos, rank: RankProgress, is_awaited: impl Fn(u32, u32) -> bool) -> bool {
        let still_holds = |chain: Chain| chain.first_node >= rank.first_untouched_node && chain.time >= time;
        if self.reached_calls == self.all_calls || self.chain.is_some_and(still_holds) {
            return true;
        }
        let Some(call) = self.next_call(rank) else { return false };
        let mut time_before_call = Picos(0);
        for node in rank.program.chain_before(call).take(MAX_NODES_SEARCHED) {
            let task = rank.program.task(node);
            if matches!(task, Task::Call { communicator } if is_awaited(node, communicator)) {
                return true;
            }
            if node < rank.first_untouched_node {
                return false;
            }
            time_before_call = time_before_call + task.time().unwrap_or_default();
            if time_before_call >= time {
                self.chain = Some(Chain { first_node: node, time: time_before_call });
                return true;
            }
        }
        false
    }

    /// Returns the node of the call that the rank reaches next, if that is certain.
    fn next_call(&mut self, RankProgress { program, first_untouched_node }: RankProgress) -> Option<u32> {
        if !self.is_in_order {
            return None;
        }
        while self.next_node < program.node_count() {
            if program.task(self.next_node) == (Task::Call { communicator: self.communicator }) {
                if self.next_node >= first_untouched_node {
                    // The rank may have started later nodes, and still have an earlier call to reach.
                    return (self.passed_calls == self.reached_calls).then_some(self.next_node);
                }
                self.passed_calls += 1;
            }
            self.next_node += 1;
        }
        None
    }
}

/// Returns whether the node `later` waits for the whole chain before the node `earlier`.
fn comes_after(program: &Program, later: u32, earlier: u32) -> bool {
    program.is_known_to_wait(later, earlier)
        || program.chain_before(earlier).next().is_none_or(|node| program.is_known_to_wait(later, node))
}
