//! The calls that a program can make.

use std::collections::BTreeSet;
use std::time::Duration;

use flitwise_base::transaction::{Op, mask_of};
use flitwise_base::units::Picos;

use super::call::WordCondition;
use super::element::{self, Atomic, Cmp, Element, Integer};
use super::fault::{CallSite, Fault, SourceLine};
use super::heap::Allocation;
use super::pending::Pending;
use super::pointer::{Pointer, Symmetric};
use super::processor::{Processor, SharedProcessor, SignalUpdate};
use super::translation::{BARRIER_OFFSET, HEAP_BYTES, Permission};

/// The distance between the words of two rounds of a barrier, which keeps them in different lines on every fabric.
const BARRIER_WORD_STRIDE: u64 = 256;

/// A processing element: one accelerator, as its program sees it.
///
/// A call that returns a [`Pending`] starts when it is made. The program's own code takes no simulated time, nor does a
/// write to its own memory. A read of its own memory takes `endpoint.latency`.
#[derive(Clone)]
pub struct Pe {
    processor: SharedProcessor,
    /// The line that faults and stalls name, if it is not the Rust caller's.
    foreign_line: Option<SourceLine>,
}

/// Identity, time and memory management.
impl Pe {
    pub(super) fn new(processor: SharedProcessor) -> Self {
        Self { processor, foreign_line: None }
    }

    /// Returns the number of this accelerator, counted from 0.
    pub fn id(&self) -> usize {
        self.processor.lock().id.into()
    }

    /// Returns how many accelerators run the program. Any memory nodes are numbered after them.
    pub fn accelerators(&self) -> usize {
        self.processor.lock().pod.accelerators.into()
    }

    /// Returns a handle to the same accelerator, whose faults and stalls name this line instead of the Rust caller's.
    /// It lets a binding to another language point at that language's source.
    #[must_use]
    pub fn called_from(&self, file: &'static str, line: u32) -> Self {
        Self { processor: self.processor.clone(), foreign_line: Some(SourceLine { file, number: line }) }
    }

    #[track_caller]
    fn site(&self, name: &'static str) -> CallSite {
        match self.foreign_line {
            Some(line) => CallSite { name, line },
            None => CallSite::here(name),
        }
    }

    /// Returns the simulated time since the start, in nanoseconds.
    pub fn now_ns(&self) -> f64 {
        self.processor.lock().now.since_start().as_nanos()
    }

    /// Allocates an array of zeros that every accelerator may read and write. All accelerators must make the same
    /// allocations in the same order. The call takes no time and needs no barrier, since the whole heap is mapped from
    /// the start.
    #[track_caller]
    pub fn alloc<T: Element>(&self, len: usize) -> Result<Symmetric<T>, Fault> {
        self.allocate(self.site("alloc"), len, false)
    }

    /// Allocates an array as [`alloc`](Self::alloc) does, but in pages of its own, which other accelerators can reach
    /// only through an [`export`](Self::export).
    #[track_caller]
    pub fn alloc_private<T: Element>(&self, len: usize) -> Result<Symmetric<T>, Fault> {
        self.allocate(self.site("alloc_private"), len, true)
    }

    fn allocate<T: Element>(&self, site: CallSite, len: usize, is_private: bool) -> Result<Symmetric<T>, Fault> {
        let offset = self.processor.lock().heaps.allocate(Allocation { bytes: bytes_of::<T>(len), is_private });
        let offset = offset.ok_or_else(|| site.misuse("the heap of 256 GiB has no room for it"))?;
        Ok(Symmetric(Pointer::new(offset, len)))
    }

    /// Lets `peers` reach the 4 KiB pages of this accelerator's private array, and returns its network address, which
    /// has 10 bits of accelerator above 42 bits of offset. Send that address to the peers, for them to
    /// [`import`](Self::import).
    ///
    /// ```
    /// # use flitwise::program::{Cmp, Permission};
    /// # let execution = flitwise::run_program(&Default::default(), &Default::default(), async |pe| {
    /// let secret = pe.alloc_private::<u64>(1)?;
    /// let note = pe.alloc::<u64>(1)?;
    /// if pe.id() == 0 {
    ///     pe.store(secret.on(0), 42).await?;
    ///     pe.store(note.on(1), pe.export(secret, [1], Permission::Read)?).await?;
    /// } else if pe.id() == 1 {
    ///     let address = pe.wait_until(note, Cmp::Ne, 0).await?;
    ///     assert_eq!(pe.load(pe.import::<u64>(address, 1)?).await?, 42);
    /// }
    /// # Ok(())
    /// # })?;
    /// # assert!(execution.run().problems().is_empty());
    /// # Ok::<(), flitwise::Error>(())
    /// ```
    #[track_caller]
    pub fn export<T: Element>(
        &self,
        array: Symmetric<T>,
        peers: impl IntoIterator<Item = usize>,
        permission: Permission,
    ) -> Result<u64, Fault> {
        let site = self.site("export");
        let is_private = array.0.address >= HEAP_BYTES;
        let array = array.on(self.id()).cast();
        let peers: BTreeSet<usize> = peers.into_iter().collect();
        let mut processor = self.processor.lock();
        let system_addresses = processor.locate_local(site, array, array.bytes)?;
        if !is_private {
            return Err(site.misuse("an array from `alloc` is open to all already; use `alloc_private`"));
        }
        if let Some(stranger) = peers.range(processor.translation.nodes()..).next() {
            return Err(site.misuse(format!("the pod has no accelerator {stranger}")));
        }
        let address = processor.translation.export(system_addresses, peers, permission);
        address.ok_or_else(|| site.misuse("the exports add up to more than 1 TiB"))
    }

    /// Ends one of this accelerator's exports, given its network address. Accesses that arrive afterwards find nothing
    /// mapped.
    #[track_caller]
    pub fn revoke(&self, address: u64) -> Result<(), Fault> {
        if !self.processor.lock().translation.revoke(address) {
            return Err(self.site("revoke").misuse("this accelerator has no such export"));
        }
        Ok(())
    }

    /// Maps `len` elements at a network address. Only their owner knows whether they are exported, and to whom, so
    /// a wrong address or a missing permission shows only when they are accessed.
    #[track_caller]
    pub fn import<T: Element>(&self, address: u64, len: usize) -> Result<Pointer<T>, Fault> {
        match self.processor.lock().translation.import(address, bytes_of::<T>(len)) {
            Some(virtual_address) => Ok(Pointer::new(virtual_address, len)),
            None => Err(self.site("import").misuse("it is too large to map")),
        }
    }
}

/// Direct Access: loads, stores and atomics from the cores.
impl Pe {
    /// Starts a call with `start`, and returns its handle. If `start` fails, the handle is ready at once with that
    /// fault.
    pub(super) fn call<T>(
        &self,
        site: CallSite,
        parse: fn(&[u8]) -> T,
        start: impl FnOnce(&mut Processor) -> Result<u32, Fault>,
    ) -> Pending<T> {
        let mut processor = self.processor.lock();
        let label = start(&mut processor).unwrap_or_else(|fault| processor.start_finished(site, Some(fault)));
        Pending { processor: self.processor.clone(), label, parse }
    }

    /// Writes the first elements of `to`. The call is ready once they have left the cores, which is long before they
    /// are in place. If the target refuses them, the next fence, quiet or barrier that learns of it reports the fault.
    #[track_caller]
    pub fn put<T: Element>(&self, to: Pointer<T>, values: &[T]) -> Pending<()> {
        self.write(self.site("put"), to, values, None)
    }

    /// Writes one element, as [`put`](Self::put) does.
    #[track_caller]
    pub fn store<T: Element>(&self, to: Pointer<T>, value: T) -> Pending<()> {
        self.write(self.site("store"), to, &[value], None)
    }

    /// Makes a [`put`](Self::put), and then applies an atomic to a word on the same accelerator. The atomic cannot
    /// overtake the put. Use `Atomic::Swap` to set the word. Without a fence, later accesses and later signals may
    /// overtake the signal.
    ///
    /// ```
    /// # use flitwise::program::{Atomic, Cmp};
    /// # let execution = flitwise::run_program(&Default::default(), &Default::default(), async |pe| {
    /// let data = pe.alloc::<f32>(2)?;
    /// let flag = pe.alloc::<u64>(1)?;
    /// let next = (pe.id() + 1) % pe.accelerators();
    /// pe.put_signal(data.on(next), &[0.5, 1.5], flag.on(next), Atomic::Add(1)).await?;
    /// pe.wait_until(flag, Cmp::Eq, 1).await?;
    /// assert_eq!(pe.get(data.on(pe.id())).await?, [0.5, 1.5]);
    /// # Ok(())
    /// # })?;
    /// # assert!(execution.run().problems().is_empty());
    /// # Ok::<(), flitwise::Error>(())
    /// ```
    #[track_caller]
    pub fn put_signal<T: Element>(
        &self,
        to: Pointer<T>,
        values: &[T],
        word: Pointer<u64>,
        signal: Atomic<u64>,
    ) -> Pending<()> {
        self.write(self.site("put_signal"), to, values, Some(signal_update(word, signal)))
    }

    fn write<T: Element>(
        &self,
        site: CallSite,
        to: Pointer<T>,
        values: &[T],
        signal: Option<SignalUpdate>,
    ) -> Pending<()> {
        self.call(site, |_| (), |processor| processor.put(site, to.cast(), element::to_bytes(values), None, signal))
    }

    /// Makes a [`put`](Self::put) with byte enables: where a value is `None`, memory stays as it is.
    ///
    /// ```
    /// # let execution = flitwise::run_program(&Default::default(), &Default::default(), async |pe| {
    /// let theirs = pe.alloc::<u8>(3)?.on(pe.id() ^ 1);
    /// pe.put(theirs, &[1, 2, 3]).await?;
    /// pe.fence().await?;
    /// pe.put_masked(theirs, &[Some(7), None, Some(9)]).await?;
    /// pe.quiet().await?;
    /// assert_eq!(pe.get(theirs).await?, [7, 2, 9]);
    /// # Ok(())
    /// # })?;
    /// # assert!(execution.run().problems().is_empty());
    /// # Ok::<(), flitwise::Error>(())
    /// ```
    #[track_caller]
    pub fn put_masked<T: Element>(&self, to: Pointer<T>, values: &[Option<T>]) -> Pending<()> {
        let site = self.site("put_masked");
        let zero = element::parse_one::<T>(&[0; 8][..size_of::<T>()]);
        let mask =
            mask_of(values.iter().flat_map(|value| std::iter::repeat_n(value.is_some(), size_of::<T>()))).collect();
        let values = element::to_bytes(&values.iter().map(|value| value.unwrap_or(zero)).collect::<Vec<_>>());
        self.call(site, |_| (), |processor| processor.put(site, to.cast(), values, Some(mask), None))
    }

    /// Reads all of `from`.
    #[track_caller]
    pub fn get<T: Element>(&self, from: Pointer<T>) -> Pending<Vec<T>> {
        let site = self.site("get");
        self.call(site, element::parse_many, |processor| processor.get(site, from.cast(), from.bytes))
    }

    /// Reads the first element of `from`.
    #[track_caller]
    pub fn load<T: Element>(&self, from: Pointer<T>) -> Pending<T> {
        let site = self.site("load");
        self.call(site, element::parse_one, |processor| processor.get(site, from.cast(), size_of::<T>() as u64))
    }

    /// Applies an atomic to a word, and returns nothing. The call becomes ready, and reports a fault, as a
    /// [`put`](Self::put) does.
    #[track_caller]
    pub fn atomic<T: Integer>(&self, word: Pointer<T>, atomic: Atomic<T>) -> Pending<()> {
        let site = self.site("atomic");
        self.call(site, |_| (), |processor| processor.atomic(site, word.cast(), atomic.to_update(), false))
    }

    /// Applies an atomic to a word, and returns what the word held before.
    ///
    /// ```
    /// # use flitwise::program::Atomic;
    /// # let execution = flitwise::run_program(&Default::default(), &Default::default(), async |pe| {
    /// let counter = pe.alloc::<u32>(1)?.on(0);
    /// assert!(pe.atomic_fetch(counter, Atomic::Add(1)).await? < 8);
    /// pe.barrier().await?;
    /// assert_eq!(pe.load(counter).await?, 8);
    /// # Ok(())
    /// # })?;
    /// # assert!(execution.run().problems().is_empty());
    /// # Ok::<(), flitwise::Error>(())
    /// ```
    #[track_caller]
    pub fn atomic_fetch<T: Integer>(&self, word: Pointer<T>, atomic: Atomic<T>) -> Pending<T> {
        let site = self.site("atomic_fetch");
        self.call(site, element::parse_one, |processor| processor.atomic(site, word.cast(), atomic.to_update(), true))
    }

    /// Empties the cache of remote loads, on a fabric that has one. The call takes no time.
    pub fn invalidate(&self) {
        self.processor.lock().invalidate(&(0..1 << 63));
    }
}

/// Direct Copy: the copy engine, which works through its queue while the cores go on.
impl Pe {
    /// Copies all of `from`. One end must be in this accelerator's memory. The call is ready once the last byte is in
    /// place, and `from` must not change before then.
    #[track_caller]
    pub fn copy<T: Element>(&self, to: Pointer<T>, from: Pointer<T>) -> Pending<()> {
        let site = self.site("copy");
        self.call(site, |_| (), |processor| processor.copy(site, to.cast(), from.cast(), None))
    }

    /// Makes a [`copy`](Self::copy) from this accelerator, and then sends a signal as [`put_signal`](Self::put_signal)
    /// does.
    #[track_caller]
    pub fn copy_signal<T: Element>(
        &self,
        to: Pointer<T>,
        from: Pointer<T>,
        word: Pointer<u64>,
        signal: Atomic<u64>,
    ) -> Pending<()> {
        let site = self.site("copy_signal");
        self.call(
            site,
            |_| (),
            |processor| processor.copy(site, to.cast(), from.cast(), Some(signal_update(word, signal))),
        )
    }
}

/// Ordering and waiting. A wait does not poll, and so costs no simulation work.
impl Pe {
    /// Makes sure that no later write, atomic or copy overtakes an earlier one to the same accelerator. A fence waits
    /// only for the operations that the fabric could reorder, and so may take no time. It does not order loads.
    #[track_caller]
    pub fn fence(&self) -> Pending<()> {
        self.start_fence(self.site("fence"), Op::Fence)
    }

    /// Waits until every operation that this accelerator has started has completed.
    #[track_caller]
    pub fn quiet(&self) -> Pending<()> {
        self.start_fence(self.site("quiet"), Op::Quiet)
    }

    fn start_fence(&self, site: CallSite, op: Op) -> Pending<()> {
        self.call(site, |_| (), |processor| Ok(processor.fence(site, op)))
    }

    /// Does what a quiet does, but is not counted in the statistics of fences if it has nothing to wait for.
    pub(super) async fn drain(&self, site: CallSite) -> Result<(), Fault> {
        let is_quiet = self.processor.lock().is_quiet();
        if !is_quiet {
            return self.start_fence(site, Op::Quiet).await;
        }
        self.processor.lock().unreported_fault.take().map_or(Ok(()), Err)
    }

    /// Waits until this accelerator's word compares with `value` as `cmp` says, and returns the word.
    #[track_caller]
    pub fn wait_until<T: Integer>(&self, word: Symmetric<T>, cmp: Cmp, value: T) -> Pending<T> {
        self.wait(self.site("wait_until"), word, cmp, value, None)
    }

    fn wait<T: Integer>(
        &self,
        site: CallSite,
        word: Symmetric<T>,
        cmp: Cmp,
        value: T,
        writer: Option<usize>,
    ) -> Pending<T> {
        let word = word.on(self.id()).cast();
        let parse = |bytes: &[u8]| element::parse_one::<T>(bytes).into();
        let condition = WordCondition { len: size_of::<T>(), parse, cmp, value: value.into(), writer };
        self.call(site, element::parse_one, |processor| processor.wait(site, word, condition))
    }

    /// Makes a [`quiet`](Self::quiet), and then waits until every accelerator has reached the barrier. Unlike the other
    /// calls, a barrier starts only when it is awaited.
    ///
    /// It takes log2(N) rounds of real atomics, in round k to `id ^ 2^k` if N is a power of two, and otherwise to
    /// `id + 2^k`. The pod must have those routes.
    #[track_caller]
    pub fn barrier(&self) -> impl Future<Output = Result<(), Fault>> + Send + use<> {
        let site = self.site("barrier");
        let pe = self.clone();
        let id = self.id();
        let count = self.accelerators();
        async move {
            // After a fault this accelerator must still take part, or it would be out of step with the others.
            let drained = pe.drain(site).await;
            pe.processor.lock().barriers += 1;
            let number = pe.processor.lock().barriers;
            for round in 0..count.next_power_of_two().ilog2() {
                let word = Symmetric(Pointer::<u64>::new(BARRIER_OFFSET + BARRIER_WORD_STRIDE * u64::from(round), 1));
                let step = 1 << round;
                let to = if count.is_power_of_two() { id ^ step } else { (id + step) % count };
                let from = if count.is_power_of_two() { id ^ step } else { (id + count - step) % count };
                pe.call(site, |_| (), |processor| processor.arrive_at_barrier(site, word.on(to).cast())).await?;
                pe.wait(site, word, Cmp::Ge, number, Some(from)).await?;
            }
            drained
        }
    }

    /// Lets simulated time pass, while the fabric and the copy engine go on.
    #[track_caller]
    pub fn compute(&self, time: Duration) -> Pending<()> {
        let site = self.site("compute");
        let time = Picos::from_nanos(1) * time.as_nanos().try_into().unwrap_or(u64::MAX);
        self.call(site, |_| (), |processor| Ok(processor.sleep(site, processor.now + time)))
    }
}

fn signal_update(word: Pointer<u64>, signal: Atomic<u64>) -> SignalUpdate {
    SignalUpdate { word: word.cast(), update: signal.to_update() }
}

/// Returns the size of an array of `len` elements, or `u64::MAX` if that is too large to count.
fn bytes_of<T: Element>(len: usize) -> u64 {
    Pointer::<T>::new(0, len).bytes
}
