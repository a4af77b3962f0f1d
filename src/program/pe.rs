//! What a program can call.

use std::collections::BTreeSet;
use std::time::Duration;

use super::element::{self, Atomic, Cmp, Element, Integer};
use super::fault::{Fault, Origin, Site, Status};
use super::job::Watch;
use super::pending::Pending;
use super::pointer::{Pointer, Symmetric};
use super::processor::{Flag, Processor, Shared};
use super::translation::{BARRIER, HEAP, Permission};
use flitwise_base::transaction::{Op, mask_of};
use flitwise_base::units::Picos;

/// A processing element: one accelerator, as its program sees it.
///
/// A call that gives a [`Pending`] starts when it is made. The program's own code takes no simulated time, nor does a
/// write to its own memory; a read of that takes `endpoint.latency`.
#[derive(Clone)]
pub struct Pe(pub(super) Shared, pub(super) Option<Origin>);

/// Who it is, and what memory it has.
impl Pe {
    /// Its number, from 0.
    pub fn id(&self) -> usize {
        self.0.lock().id.into()
    }

    /// How many accelerators run the program. Any memory nodes are numbered after them.
    pub fn accelerators(&self) -> usize {
        self.0.lock().pod.accelerators.into()
    }

    /// For a binding to another language: the same accelerator, whose faults and stalls name this place in that
    /// language's source.
    #[must_use]
    #[doc(hidden)] // For the bindings.
    pub fn called_from(&self, file: &'static str, line: u32) -> Self {
        Self(self.0.clone(), Some((file, line)))
    }

    #[track_caller]
    fn site(&self, call: &'static str) -> Site {
        Site::of(call).from(self.1)
    }

    /// The simulated time since the start.
    pub fn now_ns(&self) -> f64 {
        self.0.lock().now.since_start().as_nanos()
    }

    /// An array of zeros that every accelerator may read and write. All must make the same allocations in the same
    /// order. It takes no time and needs no barrier, since the whole heap is mapped from the start.
    #[track_caller]
    pub fn alloc<T: Element>(&self, len: usize) -> Result<Symmetric<T>, Fault> {
        self.allocate(self.site("alloc"), len, false)
    }

    /// The same, but others reach it only through an [`export`](Self::export). It has pages of its own.
    #[track_caller]
    pub fn alloc_private<T: Element>(&self, len: usize) -> Result<Symmetric<T>, Fault> {
        self.allocate(self.site("alloc_private"), len, true)
    }

    fn allocate<T: Element>(&self, site: Site, len: usize, private: bool) -> Result<Symmetric<T>, Fault> {
        let offset = self.0.lock().allocate(site, Pointer::<T>::new(0, len).bytes, private)?;
        Ok(Symmetric(Pointer::new(offset, len)))
    }

    /// Lets `peers` reach the 4 KiB pages of this accelerator's private array, and gives its network address: 10 bits of
    /// accelerator above 42 of offset. Send them that to [`import`](Self::import).
    ///
    /// ```
    /// # use flitwise::program::{Cmp, Permission};
    /// # let execution = flitwise::run_program(&Default::default(), &Default::default(), async |pe| {
    /// let (secret, note) = (pe.alloc_private::<u64>(1)?, pe.alloc::<u64>(1)?);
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
        let is_private = array.0.address >= HEAP;
        let (site, array, peers): (_, _, BTreeSet<usize>) =
            (self.site("export"), array.on(self.id()).cast(), peers.into_iter().collect());
        let mut processor = self.0.lock();
        let system = processor.locate_own(site, array, array.bytes)?;
        if !is_private {
            return Err(site.fault(Status::Misuse, "an array from `alloc` is open to all already; use `alloc_private`"));
        }
        if let Some(stranger) = peers.range(processor.translation.nodes()..).next() {
            return Err(site.fault(Status::Misuse, format!("the pod has no accelerator {stranger}")));
        }
        let address = processor.translation.export(system, peers, permission);
        address.ok_or_else(|| site.fault(Status::Misuse, "the exports add up to more than 1 TiB"))
    }

    /// Ends an export of this accelerator's. Accesses that arrive afterwards find nothing mapped.
    #[track_caller]
    pub fn revoke(&self, address: u64) -> Result<(), Fault> {
        let (site, revoked) = (self.site("revoke"), self.0.lock().translation.revoke(address));
        revoked.then_some(()).ok_or_else(|| site.fault(Status::Misuse, "this accelerator has no such export"))
    }

    /// Maps `len` elements at a network address. Whether they are exported, and to whom, only their owner knows:
    /// an access finds out.
    #[track_caller]
    pub fn import<T: Element>(&self, address: u64, len: usize) -> Result<Pointer<T>, Fault> {
        let (site, mapped) =
            (self.site("import"), self.0.lock().translation.import(address, Pointer::<T>::new(0, len).bytes));
        mapped
            .map(|address| Pointer::new(address, len))
            .ok_or_else(|| site.fault(Status::Misuse, "it is too large to map"))
    }
}

/// Direct Access: loads, stores and atomics from the cores.
impl Pe {
    pub(super) fn call<T>(
        &self,
        site: Site,
        parse: fn(&[u8]) -> T,
        start: impl FnOnce(&mut Processor) -> Result<u32, Fault>,
    ) -> Pending<T> {
        let mut processor = self.0.lock();
        let label = start(&mut processor).unwrap_or_else(|fault| processor.settled(site, Some(fault)));
        Pending { processor: self.0.clone(), label, parse }
    }

    /// Writes the first elements of `to`. It is ready once they have left the cores, which is long before they are
    /// in place. If the target refuses them, the next fence, quiet or barrier that learns of it says so.
    #[track_caller]
    pub fn put<T: Element>(&self, to: Pointer<T>, values: &[T]) -> Pending<()> {
        self.write(self.site("put"), to, values, None)
    }

    /// A [`put`](Self::put) of one element.
    #[track_caller]
    pub fn store<T: Element>(&self, to: Pointer<T>, value: T) -> Pending<()> {
        self.write(self.site("store"), to, &[value], None)
    }

    /// A [`put`](Self::put), and then an atomic on a word of the same accelerator, which cannot pass it.
    /// `Atomic::Swap` sets the word. Without a fence, later accesses and later signals may pass the signal.
    ///
    /// ```
    /// # use flitwise::program::{Atomic, Cmp};
    /// # let execution = flitwise::run_program(&Default::default(), &Default::default(), async |pe| {
    /// let (data, flag, next) = (pe.alloc::<f32>(2)?, pe.alloc::<u64>(1)?, (pe.id() + 1) % pe.accelerators());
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
        self.write(self.site("put_signal"), to, values, Some(flag(word, signal)))
    }

    fn write<T: Element>(&self, site: Site, to: Pointer<T>, values: &[T], flag: Option<Flag>) -> Pending<()> {
        self.call(site, |_| (), |processor| processor.put(site, to.cast(), element::to_bytes(values), None, flag))
    }

    /// A [`put`](Self::put) with byte enables: where a value is `None`, memory stays as it is.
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
        let (site, zero) = (self.site("put_masked"), element::one::<T>(&[0; 8][..size_of::<T>()]));
        let mask =
            mask_of(values.iter().flat_map(|value| std::iter::repeat_n(value.is_some(), size_of::<T>()))).collect();
        let values = element::to_bytes(&values.iter().map(|value| value.unwrap_or(zero)).collect::<Vec<_>>());
        self.call(site, |_| (), |processor| processor.put(site, to.cast(), values, Some(mask), None))
    }

    /// Reads all of `from`.
    #[track_caller]
    pub fn get<T: Element>(&self, from: Pointer<T>) -> Pending<Vec<T>> {
        let site = self.site("get");
        self.call(site, element::many, |processor| processor.get(site, from.cast(), from.bytes))
    }

    /// Reads the first element of `from`.
    #[track_caller]
    pub fn load<T: Element>(&self, from: Pointer<T>) -> Pending<T> {
        let site = self.site("load");
        self.call(site, element::one, |processor| processor.get(site, from.cast(), size_of::<T>() as u64))
    }

    /// An atomic that returns nothing. It is ready, and fails, as a [`put`](Self::put) does.
    #[track_caller]
    pub fn atomic<T: Integer>(&self, word: Pointer<T>, atomic: Atomic<T>) -> Pending<()> {
        let site = self.site("atomic");
        self.call(site, |_| (), |processor| processor.atomic(site, word.cast(), atomic.parts(), false))
    }

    /// An atomic that returns what the word held before.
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
        self.call(site, element::one, |processor| processor.atomic(site, word.cast(), atomic.parts(), true))
    }

    /// Empties the cache of remote loads, on a fabric that has one. It takes no time.
    pub fn invalidate(&self) {
        self.0.lock().invalidate(&(0..1 << 63));
    }
}

/// Direct Copy: the copy engine, which works through its queue while the cores go on.
impl Pe {
    /// Copies all of `from`. One end must be this accelerator's own. It is ready once the last byte is in place,
    /// and `from` must not change before then.
    #[track_caller]
    pub fn copy<T: Element>(&self, to: Pointer<T>, from: Pointer<T>) -> Pending<()> {
        let site = self.site("copy");
        self.call(site, |_| (), |processor| processor.copy(site, to.cast(), from.cast(), None))
    }

    /// A [`copy`](Self::copy) from this accelerator, and then a signal as in [`put_signal`](Self::put_signal).
    #[track_caller]
    pub fn copy_signal<T: Element>(
        &self,
        to: Pointer<T>,
        from: Pointer<T>,
        word: Pointer<u64>,
        signal: Atomic<u64>,
    ) -> Pending<()> {
        let site = self.site("copy_signal");
        self.call(site, |_| (), |processor| processor.copy(site, to.cast(), from.cast(), Some(flag(word, signal))))
    }
}

/// Order, and waiting. A wait costs no simulation work.
impl Pe {
    /// No later write, atomic or copy will pass an earlier one to the same accelerator. It waits for those that the
    /// fabric could reorder, and so may take no time. It does not order loads.
    #[track_caller]
    pub fn fence(&self) -> Pending<()> {
        self.drain(self.site("fence"), Op::Fence)
    }

    /// Waits until all that this accelerator has started is done.
    #[track_caller]
    pub fn quiet(&self) -> Pending<()> {
        self.drain(self.site("quiet"), Op::Quiet)
    }

    fn drain(&self, site: Site, op: Op) -> Pending<()> {
        self.call(site, |_| (), |processor| Ok(processor.fence(site, op)))
    }

    /// A quiet that is not counted as a fence if it has nothing to wait for.
    pub(super) async fn settle(&self, site: Site) -> Result<(), Fault> {
        let is_quiet = self.0.lock().is_quiet();
        if is_quiet { self.0.lock().untold.take().map_or(Ok(()), Err) } else { self.drain(site, Op::Quiet).await }
    }

    /// Waits until this accelerator's word compares so with `value`, and gives the word.
    #[track_caller]
    pub fn wait_until<T: Integer>(&self, word: Symmetric<T>, cmp: Cmp, value: T) -> Pending<T> {
        self.wait(self.site("wait_until"), word, cmp, value, None)
    }

    fn wait<T: Integer>(&self, site: Site, word: Symmetric<T>, cmp: Cmp, value: T, from: Option<usize>) -> Pending<T> {
        let (word, parse) = (word.on(self.id()).cast(), |bytes: &[u8]| element::one::<T>(bytes).into());
        let watch = Watch { system: 0, len: size_of::<T>(), parse, cmp, value: value.into(), from };
        self.call(site, element::one, |processor| processor.wait(site, word, watch))
    }

    /// A [`quiet`](Self::quiet), and then a wait until every accelerator has got so far. It starts when it is awaited.
    ///
    /// It takes log2(N) rounds of real atomics: to `id ^ 2^k` if N is a power of two, and otherwise to `id + 2^k`.
    /// The pod must have those routes.
    #[track_caller]
    pub fn barrier(&self) -> impl Future<Output = Result<(), Fault>> + Send + use<> {
        let (site, pe, id, count) = (self.site("barrier"), self.clone(), self.id(), self.accelerators());
        async move {
            // After a fault it must still take part, or it would be out of step with the others.
            let settled = pe.settle(site).await;
            pe.0.lock().barriers += 1;
            let number = pe.0.lock().barriers;
            for round in 0..count.next_power_of_two().ilog2() {
                let (word, step) = (Symmetric(Pointer::<u64>::new(BARRIER + 256 * u64::from(round), 1)), 1 << round);
                let (to, from) = match count.is_power_of_two() {
                    true => (id ^ step, id ^ step),
                    false => ((id + step) % count, (id + count - step) % count),
                };
                pe.call(site, |_| (), |processor| processor.arrive(site, word.on(to).cast())).await?;
                pe.wait(site, word, Cmp::Ge, number, Some(from)).await?;
            }
            settled
        }
    }

    /// Lets simulated time pass, while the fabric and the copy engine go on.
    #[track_caller]
    pub fn compute(&self, time: Duration) -> Pending<()> {
        let (site, time) = (self.site("compute"), Picos(time.as_nanos().try_into().unwrap_or(u64::MAX)) * 1000);
        self.call(site, |_| (), |processor| Ok(processor.sleep(site, processor.now + time)))
    }
}

fn flag(word: Pointer<u64>, signal: Atomic<u64>) -> Flag {
    let (operator, operands) = signal.parts();
    Flag { word: word.cast(), operator, operands }
}
