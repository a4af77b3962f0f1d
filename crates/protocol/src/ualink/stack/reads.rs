//! The originator's record of its open reads, whose responses may come one beat at a time.

use std::ops::Range;

use flitwise_base::transaction::{Access, Data, Response, Sideband, Status};

use crate::Checked;
use crate::ualink::rules;
use crate::ualink::upli::{self, BEAT, Transfer};

/// Reassembles responses. Call `open` for each request that is sent, and `complete` for each response that arrives.
pub struct Reads {
    /// The data of each open read, by tag. It is `None` if the run does not carry values.
    buffers: Option<Vec<ReadBuffer>>,
    /// The progress of each read that is answered one beat at a time, by tag.
    progress: Vec<Progress>,
}

#[derive(Clone, Default)]
struct ReadBuffer {
    /// The offset of the read's first byte in its first beat.
    first_byte: usize,
    data: Data,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The number of beats that have come in order.
    beats: u8,
    /// Whether any of those beats was poisoned.
    poisoned: bool,
}

impl Reads {
    pub fn new(carries_values: bool) -> Self {
        Self { buffers: carries_values.then(Vec::new), progress: Vec::new() }
    }

    /// Makes room for the data that `access` will return, if it returns any and the run carries values.
    #[inline]
    pub fn open(&mut self, access: &Access) {
        if let Some(buffers) = &mut self.buffers
            && access.op.returns_data()
        {
            let tag = usize::from(access.tag);
            buffers.resize(buffers.len().max(tag + 1), ReadBuffer::default());
            let data = Some(vec![0; access.len.into()].into());
            buffers[tag] = ReadBuffer { first_byte: access.address as usize % BEAT, data };
        }
    }

    /// Takes in a response, and returns the whole response if this one ends its transaction. `is_late` says whether the
    /// accelerator has already failed the transaction, whose tag may then belong to another.
    #[inline(always)]
    pub fn complete(
        &mut self,
        header: upli::Response,
        transfer: Transfer,
        is_late: impl Fn(u16, &Sideband) -> bool,
    ) -> Checked<Option<Response>> {
        let tag = header.tag().value();
        let Some(status) = Status::from_code(header.status().value()) else {
            return Err(rules::STATUS.violation("Status", header.status().value()));
        };
        let mut poisoned = transfer.shape.poison() != 0;
        let is_single_beat = header.read() && (!header.is_final() || header.offset().value() > 0);
        if (is_single_beat || self.buffers.is_some()) && is_late(tag, &transfer.sideband) {
            return Ok(header.is_final().then_some(Response { tag, status, data: None, sideband: transfer.sideband }));
        }
        if is_single_beat {
            let Some(any_poisoned) = self.count_beat(header, poisoned) else { return Ok(None) };
            poisoned = any_poisoned;
        }
        let status = if poisoned { Status::Poisoned } else { status };
        let mut data = None;
        if let Some(beats) = transfer.beats.filter(|_| header.read())
            && let Some(buffer) = self.buffers.as_mut().and_then(|buffers| buffers.get_mut(usize::from(tag)))
            && let Some(gathered) = &mut buffer.data
        {
            let Overlap { in_data, in_beats } = overlap(buffer.first_byte, gathered.len(), header);
            gathered[in_data].copy_from_slice(&beats.bytes[in_beats]);
            data = buffer.data.take_if(|_| header.is_final());
        }
        Ok(header.is_final().then_some(Response { tag, status, data, sideband: transfer.sideband }))
    }

    /// Counts a single-beat response, and returns whether any beat of its read has been poisoned so far. Returns `None`
    /// if an earlier beat is missing, in which case the read must time out.
    #[inline(never)]
    fn count_beat(&mut self, header: upli::Response, poisoned: bool) -> Option<bool> {
        let tag = usize::from(header.tag().value());
        let offset = header.offset().value();
        self.progress.resize(self.progress.len().max(tag + 1), Progress::default());
        let earlier = std::mem::take(&mut self.progress[tag]);
        if offset != 0 && offset != earlier.beats {
            return None;
        }
        let poisoned = poisoned || offset > 0 && earlier.poisoned;
        if !header.is_final() {
            self.progress[tag] = Progress { beats: offset + 1, poisoned };
        }
        Some(poisoned)
    }
}

/// The bytes of a read that one response holds.
pub struct Overlap {
    /// The position of the bytes in the read's data.
    pub in_data: Range<usize>,
    /// The position of the bytes in the response's beats.
    pub in_beats: Range<usize>,
}

/// Returns the part of a read that the response with `header` holds. The read has `len` bytes, and starts at offset
/// `first_byte` of its first beat.
#[inline]
pub fn overlap(first_byte: usize, len: usize, header: upli::Response) -> Overlap {
    let beats_start = usize::from(header.offset().value()) * BEAT;
    let beats_end = beats_start + (usize::from(header.num_beats().value()) + 1) * BEAT;
    let from = beats_start.max(first_byte);
    let to = beats_end.min(first_byte + len);
    if from < to {
        Overlap { in_data: from - first_byte..to - first_byte, in_beats: from - beats_start..to - beats_start }
    } else {
        Overlap { in_data: 0..0, in_beats: 0..0 }
    }
}
