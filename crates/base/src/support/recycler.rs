use std::collections::VecDeque;
use std::sync::Arc;

/// Shares the contents of flits and frames with links and replay buffers, without copying them and,
/// once warm, without allocating.
#[derive(Clone, Default)]
pub struct Recycler<T> {
    shared: VecDeque<Arc<T>>,
}

impl<T: Default> Recycler<T> {
    /// Moves `filled` into a shared box, and leaves in its place an old value that nobody holds any
    /// more, for the caller to clear and refill.
    #[inline]
    pub fn share(&mut self, filled: &mut T) -> Arc<T> {
        if let Some(mut oldest) = self.shared.pop_front() {
            let free = Arc::get_mut(&mut oldest).map(|old| std::mem::swap(old, filled)).is_some();
            if free {
                self.shared.push_back(Arc::clone(&oldest));
                return oldest;
            }
            self.shared.push_front(oldest);
        }
        // One value held for long must not make the list grow for ever.
        if self.shared.len() >= 192 {
            self.shared.pop_front();
        }
        let new = Arc::new(std::mem::take(filled));
        self.shared.push_back(Arc::clone(&new));
        new
    }
}
