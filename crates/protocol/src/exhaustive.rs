//! Model checking with Stateright: visits every state that a small system can reach.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use stateright::{Checker, Model, Property};

/// The moves after which a system that has not finished on an error-free link counts as stuck.
const MAX_MOVES_TO_FINISH: usize = 2000;

/// A system under test, such as the two ends of a link and what is in flight between them.
pub trait System: Clone + Hash + Send + Sync + 'static {
    /// The number of different moves. They are numbered from 0.
    const MOVES: u8;
    /// The number of moves that an error-free link can make. They have the lowest numbers.
    const ERROR_FREE_MOVES: u8;

    /// Makes move number `choice`. Returns false if that move is not possible in this state.
    fn play(&mut self, choice: u8) -> bool;

    /// Whether the safety properties hold: nothing has been silently lost or duplicated, and no credit is overdrawn.
    fn is_safe(&self) -> bool;

    /// Whether the system has delivered everything, and is idle.
    fn is_done(&self) -> bool;
}

#[derive(Clone)]
struct State<S>(Arc<S>);

impl<S: Hash> Hash for State<S> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<S: Hash> PartialEq for State<S> {
    fn eq(&self, other: &Self) -> bool {
        let fingerprint = |system: &S| {
            let mut hasher = DefaultHasher::new();
            system.hash(&mut hasher);
            hasher.finish()
        };
        fingerprint(&self.0) == fingerprint(&other.0)
    }
}

/// Checks liveness. Once the link has no more errors and every part gets its turn, the system must finish, which rules
/// out both deadlock and livelock. An unsafe state passes, because the safety property reports it.
fn can_finish<S: System>(system: &S) -> bool {
    let mut system = system.clone();
    for choice in (0..S::ERROR_FREE_MOVES).cycle().take(MAX_MOVES_TO_FINISH) {
        system.play(choice);
        if system.is_done() || !system.is_safe() {
            return true;
        }
    }
    false
}

impl<S: System> Model for State<S> {
    type State = Self;
    type Action = u8;

    fn init_states(&self) -> Vec<Self> {
        vec![self.clone()]
    }

    fn actions(&self, state: &Self, actions: &mut Vec<u8>) {
        if state.0.is_safe() {
            actions.extend(0..S::MOVES);
        }
    }

    fn next_state(&self, state: &Self, choice: u8) -> Option<Self> {
        let mut next = S::clone(&state.0);
        next.play(choice).then(|| Self(Arc::new(next)))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let is_safe = Property::always("it is safe", |_, state: &Self| state.0.is_safe());
        vec![is_safe, Property::always("it can finish", |_, state: &Self| can_finish(&*state.0))]
    }
}

/// Returns the number of reachable states, or else a property that does not hold and the moves that break it.
pub fn explore(start: impl System) -> Result<usize, (&'static str, Vec<u8>)> {
    let checker = State(Arc::new(start)).checker().finish_when(stateright::HasDiscoveries::Any).spawn_bfs().join();
    let first = checker.discoveries().into_iter().min_by_key(|&(name, _)| name);
    println!("{} states", checker.unique_state_count());
    match first {
        Some((property, path)) => Err((property, path.into_actions())),
        None => Ok(checker.unique_state_count()),
    }
}
