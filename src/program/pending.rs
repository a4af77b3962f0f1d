//! The handle of a call in progress.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::fault::Fault;
use super::processor::SharedProcessor;

/// A call that has started. Await it at once for a blocking call, or later for a non-blocking one.
///
/// Dropping it does not stop the call. If the call then fails, the next fence, quiet or barrier reports it.
///
/// ```
/// # let execution = flitwise::run_program(&Default::default(), &Default::default(), async |pe| {
/// let inbox = pe.alloc::<u8>(4096)?;
/// let outbox = pe.alloc::<u8>(4096)?;
/// let copy = pe.copy(inbox.on(pe.id() ^ 1), outbox.on(pe.id()));
/// pe.compute(std::time::Duration::from_micros(5)).await?;
/// copy.await?;
/// assert_eq!(pe.now_ns(), 5000.0, "the copy was hidden behind the compute");
/// # Ok(())
/// # })?;
/// # assert!(execution.run().problems().is_empty());
/// # Ok::<(), flitwise::Error>(())
/// ```
#[must_use = "the call has started, but nothing waits for it unless it is awaited"]
pub struct Pending<T> {
    pub(super) processor: SharedProcessor,
    pub(super) label: u32,
    /// Turns the bytes that came back into the result.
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
        self.processor.lock().drop_handle(self.label);
    }
}
