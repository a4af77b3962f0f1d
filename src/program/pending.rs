use std::pin::Pin;
use std::task::{Context, Poll};

use super::fault::Fault;
use super::processor::Shared;

/// A call that has started. Await it at once for a blocking call, or later for a non-blocking one.
///
/// Dropping it does not stop the call. If the call then fails, the next fence, quiet or barrier says so.
#[must_use = "the call has started, but nothing waits for it unless it is awaited"]
pub struct Pending<T> {
    pub(super) processor: Shared,
    pub(super) label: u32,
    pub(super) parse: fn(&[u8]) -> T,
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Fault>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.processor.lock().poll(self.label, context.waker(), self.parse)
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.processor.lock().release(self.label);
    }
}
