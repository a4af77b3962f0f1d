//! Reuse of shared buffers.

use std::collections::VecDeque;
use std::sync::Arc;

/// The most buffers that are kept for reuse. One that is held for long must not make their list grow for ever.
const MAX_BUFFERS: usize = 192;

/// Shares the contents of flits and frames with links and replay buffers. It does not copy them and, once it has enough
/// buffers, does not allocate.
#[derive(Clone, Default)]
pub struct Recycler<T> {
    /// The buffers that have been handed out, oldest first.
    shared: VecDeque<Arc<T>>,
}

impl<T: Default> Recycler<T> {
    /// Moves `filled` into an `Arc`, and leaves in its place an old value that nobody holds any
    /// more, for the caller to clear and refill.
    #[inline]
    pub fn share(&mut self, filled: &mut T) -> Arc<T> {
        if let Some(mut oldest) = self.shared.pop_front() {
            if let Some(unused) = Arc::get_mut(&mut oldest) {
                std::mem::swap(unused, filled);
                self.shared.push_back(Arc::clone(&oldest));
                return oldest;
            }
            self.shared.push_front(oldest);
        }
        if self.shared.len() >= MAX_BUFFERS {
            self.shared.pop_front();
        }
        let new = Arc::new(std::mem::take(filled));
        self.shared.push_back(Arc::clone(&new));
        new
    }
}
