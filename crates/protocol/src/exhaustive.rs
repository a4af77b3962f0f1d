//! Visits every state that a small system can reach, with Stateright.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use stateright::{Checker, Model, Property};

pub trait System: Clone + Hash + Send + Sync + 'static {
    /// Its moves are numbered below this. The first few are those of a sound link.
    const MOVES: u8;
    const SOUND_MOVES: u8;

    /// False if the move cannot be made.
    fn play(&mut self, choice: u8) -> bool;

    /// Whether nothing has yet been lost unseen, duplicated or overdrawn.
    fn is_safe(&self) -> bool;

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

/// Once the link is sound and every part has its turn, it must get done: so neither deadlock nor livelock can pass.
fn can_finish<S: System>(system: &S) -> bool {
    let mut system = system.clone();
    (0..S::SOUND_MOVES).cycle().take(2000).any(|choice| {
        system.play(choice);
        system.is_done() || !system.is_safe()
    })
}

impl<S: System> Model for State<S> {
    type State = Self;
    type Action = u8;

    fn init_states(&self) -> Vec<Self> {
        vec![self.clone()]
    }

    fn actions(&self, state: &Self, actions: &mut Vec<u8>) {
        actions.extend(0..if state.0.is_safe() { S::MOVES } else { 0 });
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

/// Gives the number of states, or a property that does not hold and the moves that show it.
pub fn explore(start: impl System) -> Result<usize, (&'static str, Vec<u8>)> {
    let checker = State(Arc::new(start)).checker().finish_when(stateright::HasDiscoveries::Any).spawn_bfs().join();
    let first = checker.discoveries().into_iter().min_by_key(|&(name, _)| name);
    println!("{} states", checker.unique_state_count());
    first.map_or(Ok(checker.unique_state_count()), |(name, path)| Err((name, path.into_actions())))
}
