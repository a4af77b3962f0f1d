//! What the drivers of one run share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::analysis::Analysis;
use super::layout::RunLayout;
use super::reuse::Reuse;

pub struct GraphRun {
    pub layout: RunLayout,
    state: Mutex<RunState>,
}

pub struct RunState {
    pub analysis: Analysis,
    /// This is present if calls may be replayed.
    pub reuse: Option<Reuse>,
}

impl GraphRun {
    pub fn new(layout: RunLayout, reuse: Option<Reuse>) -> Self {
        let state = RunState { analysis: Analysis::new(&layout), reuse };
        Self { layout, state: Mutex::new(state) }
    }

    #[inline]
    pub fn state(&self) -> MutexGuard<'_, RunState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
