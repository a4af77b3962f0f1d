//! From the elements `algo`, `gpu`, `tb` and `step` to a schedule.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use roxmltree::{Document, Node};

use super::{Algorithm, File, Gpu, Instruction};
use crate::collective::{Buffers, Collective, Copy, Layout, Peer, Receive, Send};
use crate::software::Framing;
use flitwise_base::support::text::is_same_name;
use flitwise_base::transaction::MAX_ACCELERATORS;

/// A line, what is wrong there, and what to do about it.
pub type Mistake = (usize, String, &'static str);

/// Of one buffer or one step; and of all the buffers of all the ranks.
const MAX_CHUNKS: i64 = 1 << 20;
const MAX_IN_ALL: u64 = 1 << 26;

/// By sender, receiver and channel: the lane and step of each send, and of each receive, in order.
type Connections = BTreeMap<(u32, u32, i64), [Vec<(u32, u32)>; 2]>;

/// An element, and the offset at which each line of its file starts.
#[derive(Clone, Copy)]
struct Element<'a>(Node<'a, 'a>, &'a [usize]);

impl<'a> Element<'a> {
    fn line(self) -> usize {
        self.1.partition_point(|&start| start <= self.0.range().start)
    }

    fn mistake<T>(self, cause: impl Into<String>, remedy: &'static str) -> Result<T, Mistake> {
        Err((self.line(), cause.into(), remedy))
    }

    fn text(self, name: &str) -> Result<&'a str, Mistake> {
        self.0
            .attribute(name)
            .map_or_else(|| self.mistake(format!("<{}> has no `{name}`", self.0.tag_name().name()), "add it"), Ok)
    }

    fn number(self, name: &str, range: RangeInclusive<i64>) -> Result<i64, Mistake> {
        let text = self.text(name)?;
        let wrong = || {
            self.mistake(
                format!("`{name}` is {text:?}, and must be from {} to {}", range.start(), range.end()),
                "correct it",
            )
        };
        text.trim().parse().ok().filter(|number| range.contains(number)).map_or_else(wrong, Ok)
    }

    fn optional(self, name: &str, range: RangeInclusive<i64>) -> Result<Option<i64>, Mistake> {
        self.0.has_attribute(name).then(|| self.number(name, range)).transpose()
    }

    fn elements(self) -> impl Iterator<Item = Self> {
        self.0.children().filter(Node::is_element).map(move |child| Self(child, self.1))
    }

    /// Whether it is a `<copy>` of a `<gpu>`.
    fn is_copy(self) -> bool {
        self.0.has_tag_name("copy") && self.0.parent().is_some_and(|parent| parent.has_tag_name("gpu"))
    }

    /// Its children apart from any `<copy>`, in the order of their `key`. They must all be `tag`, numbered from 0.
    fn children(self, tag: &str, key: &str) -> Result<Vec<Self>, Mistake> {
        let children: Vec<Self> = self.elements().filter(|child| !child.is_copy()).collect();
        let mut numbered = BTreeMap::new();
        for &child in &children {
            if !child.0.has_tag_name(tag) {
                return child.mistake(
                    format!("<{}> stands where <{tag}> should", child.0.tag_name().name()),
                    "the nesting is algo, gpu, tb, step",
                );
            }
            if numbered.insert(child.number(key, 0..=children.len() as i64 - 1)?, child).is_some() {
                return child
                    .mistake(format!("another <{tag}> has the same `{key}`"), "number them from 0, without gaps");
            }
        }
        Ok(numbered.into_values().collect())
    }
}

/// `fallback` is the collective of a file that names none, and `assume_in_place` serves one that has no `inplace`.
pub fn file(text: &str, fallback: Option<Collective>, assume_in_place: bool) -> Result<File, Mistake> {
    let document = Document::parse(text).map_err(|error| {
        (
            if error.pos().row == 1 { text.lines().count() } else { error.pos().row as usize },
            format!("it is not XML: {error}"),
            "check that the file is whole",
        )
    })?;
    let starts: Vec<usize> = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let algo = Element(document.root_element(), &starts);
    if !algo.0.has_tag_name("algo") {
        return algo.mistake("the XML is no MSCCL algorithm", "its outermost element must be <algo>");
    }
    let elements = algo.children("gpu", "id")?;
    let members = algo.optional("ngpus", 2..=MAX_ACCELERATORS.into())?.unwrap_or(elements.len() as i64) as u32;
    if members as usize != elements.len() || !(2..=MAX_ACCELERATORS).contains(&members) {
        return algo.mistake(
            format!("there are {} <gpu> for {members} ranks", elements.len()),
            "give one to each of 2 to 1024 ranks",
        );
    }
    let collective = collective(algo, fallback)?;
    let blocks = algo.number("nchunksperloop", 1..=MAX_CHUNKS)? as u32;
    if collective.has_shares() && !blocks.is_multiple_of(members) {
        return algo
            .mistake(format!("{blocks} chunks cannot be shared among {members} ranks"), "correct `nchunksperloop`");
    }
    let framing = match &*algo.0.attribute("proto").unwrap_or("simple").to_lowercase() {
        "simple" => Framing::Simple,
        "ll" => Framing::Ll,
        "ll128" => Framing::Ll128,
        other => return algo.mistake(format!("there is no protocol {other:?}"), "choose Simple, LL or LL128"),
    };
    let in_place = algo.optional("inplace", 0..=1)?;
    let serves_out_of_place = algo.optional("outofplace", 0..=1)? == Some(1);
    let is_in_place = in_place.map_or(assume_in_place, |flag| flag == 1) && !serves_out_of_place;
    let [least, most] = ["minBytes", "maxBytes"].map(|name| algo.optional(name, 0..=i64::MAX));
    let sizes = (least?.unwrap_or(0) as u64, most?.filter(|&most| most > 0).map_or(u64::MAX, |most| most as u64));

    let mut layout = Layout { lanes_are_channels: true, ..Layout::plain(collective, members, blocks, 1, 1) };
    let (mut gpus, mut connections, mut chunks) = (Vec::new(), Connections::new(), 0);
    for (rank, element) in (0..).zip(elements) {
        let gpu = gpu(element, rank, (&layout, is_in_place), &mut connections)?;
        chunks += u64::from(gpu.buffers.end);
        if chunks > MAX_IN_ALL {
            return element
                .mistake(format!("the buffers have more than {MAX_IN_ALL} chunks"), "use a smaller schedule");
        }
        layout.lanes = layout.lanes.max(gpu.lanes.len() as u32);
        layout.steps = gpu.lanes.iter().map(|steps| steps.len() as u32).fold(layout.steps, u32::max);
        layout.longest = gpu.lanes.iter().flatten().map(|step| step.count).fold(layout.longest, u32::max);
        gpus.push(gpu);
    }
    connect(&mut gpus, connections)?;
    Ok(File {
        algorithm: Arc::new(Algorithm { layout, gpus }),
        framing,
        sizes,
        names_collective: algo.0.has_attribute("coll"),
        names_placement: in_place.is_some(),
    })
}

fn collective(algo: Element, fallback: Option<Collective>) -> Result<Collective, Mistake> {
    use Collective::*;
    let Some(name) = algo.0.attribute("coll") else {
        return fallback
            .map_or_else(|| algo.mistake("the file does not name its collective", "set `workload.collective`"), Ok);
    };
    let mut known = [AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast, Reduce, Gather, Scatter].into_iter();
    let unknown = || {
        algo.mistake(
            format!("the result of {name:?} is not defined, so it cannot be checked"),
            "use a standard collective",
        )
    };
    known.find(|known| is_same_name(known.name(), name)).map_or_else(unknown, Ok)
}

/// The blocks are the input, the output, the scratch, and then room for what each lane sends without storing it.
fn gpu(
    element: Element,
    rank: u32,
    (layout, is_in_place): (&Layout, bool),
    connections: &mut Connections,
) -> Result<Gpu, Mistake> {
    let ((inputs, outputs), share) =
        (layout.collective.lengths(layout.members, layout.blocks), layout.blocks / layout.members);
    let (input, output) = match (is_in_place, inputs.cmp(&outputs)) {
        (false, _) => (0, inputs),
        (true, std::cmp::Ordering::Less) => (rank * share, 0),
        (true, std::cmp::Ordering::Equal) => (0, 0),
        (true, std::cmp::Ordering::Greater) => (0, rank * share),
    };
    let (scratch, spare) =
        ((input + inputs).max(output + outputs), element.optional("s_chunks", 0..=MAX_CHUNKS)?.unwrap_or(0) as u32);
    let buffers = [("i", input, inputs), ("o", output, outputs), ("s", scratch, spare)];
    let blocks = element.children("tb", "id")?;
    if blocks.len() > 1024 {
        return element.mistake("it has more than 1024 thread blocks", "use a smaller schedule");
    }
    let copies = initial_copies(element, &buffers)?;
    // Where there are copies, they get a lane after the thread blocks, and each thread block first waits for it.
    let first_step = u32::from(!copies.is_empty());

    let mut end = scratch + spare;
    let mut lanes = Vec::new();
    for (lane, block) in (0..).zip(&blocks) {
        let [to, from] = ["send", "recv"].map(|name| block.number(name, -1..=i64::from(layout.members) - 1));
        let peers = [to?, from?];
        // A thread block that only works locally has no channel.
        let lowest_channel = if peers == [-1, -1] { -1 } else { 0 };
        let channel = block.optional("chan", lowest_channel..=i64::MAX)?.unwrap_or(0);
        let mut steps = Vec::new();
        for (number, element) in (0..).zip(block.children("step", "s")?) {
            let step = instruction(element, number, &buffers, end)?;
            let is_used = [step.send.is_some(), step.receive.is_some()];
            for (side, peer) in peers.into_iter().enumerate().filter(|&(side, _)| is_used[side]) {
                let Some(peer) = u32::try_from(peer).ok().filter(|&peer| peer != rank) else {
                    return element.mistake(
                        format!("its thread block has no other rank in `{}`", ["send", "recv"][side]),
                        "name the peer there",
                    );
                };
                let key = if side == 0 { (rank, peer, channel) } else { (peer, rank, channel) };
                connections.entry(key).or_default()[side].push((lane, first_step + number));
            }
            steps.push(step);
        }
        end += steps.iter().filter(|step| step.kind == "rrs").map(|step| step.count).max().unwrap_or(0);
        lanes.push(steps);
    }
    resolve_dependencies(&mut lanes, first_step)?;
    if !copies.is_empty() {
        let last_copy = (lanes.len() as u32, copies.len() as u32 - 1);
        for steps in &mut lanes {
            steps.insert(0, Instruction { after: Some(last_copy), ..implied_step("nop", element.line()) });
        }
        lanes.push(copies);
    }
    Ok(Gpu { buffers: Buffers { input, output, end }, line: element.line(), lanes })
}

/// A step that the file does not list, with nothing to do yet.
fn implied_step(kind: &'static str, line: usize) -> Instruction {
    Instruction {
        after: None,
        receive: None,
        copy: None,
        send: None,
        count: 0,
        kind,
        line,
        number: None,
        signals: true,
    }
}

/// The steps for a rank's `<copy>` elements, which move chunks from its input to its output before the schedule starts.
/// Neighbouring chunks share a step, and a chunk that is in its place already needs none.
fn initial_copies(gpu: Element, buffers: &[(&str, u32, u32); 3]) -> Result<Vec<Instruction>, Mistake> {
    let [(_, input, inputs), (_, output, outputs), _] = *buffers;
    let mut steps: Vec<Instruction> = Vec::new();
    for element in gpu.elements().filter(|child| child.is_copy()) {
        let from = input + element.number("i_off", 0..=i64::from(inputs) - 1)? as u32;
        let into = output + element.number("o_off", 0..=i64::from(outputs) - 1)? as u32;
        if from == into {
            continue;
        }
        if let Some(Instruction { copy: Some(copy), count, .. }) = steps.last_mut()
            && (copy.from + copy.count, copy.into + copy.count) == (from, into)
        {
            copy.count += 1;
            *count += 1;
        } else {
            let copy = Some(Copy { from, count: 1, with: None, into });
            steps.push(Instruction { copy, count: 1, ..implied_step("cpy", element.line()) });
        }
    }
    Ok(steps)
}

/// Points each dependency at the step that ends the wait, and adds `first_step` to its number. A thread block publishes its
/// progress only at the steps that have `hasdep`, so a wait for any other step lasts until the next of those.
fn resolve_dependencies(lanes: &mut [Vec<Instruction>], first_step: u32) -> Result<(), Mistake> {
    let signalling_steps = |steps: &Vec<Instruction>| {
        Vec::from_iter(steps.iter().filter(|step| step.signals).filter_map(|step| step.number))
    };
    let signalling: Vec<Vec<u32>> = lanes.iter().map(signalling_steps).collect();
    let lengths: Vec<usize> = lanes.iter().map(Vec::len).collect();
    for step in lanes.iter_mut().flatten() {
        let Some((lane, awaited)) = step.after else { continue };
        if lengths.get(lane as usize).is_none_or(|&length| awaited as usize >= length) {
            return Err((step.line, "it depends on a step that does not exist".into(), "correct `depid` and `deps`"));
        }
        let signalling = &signalling[lane as usize];
        let Some(signal) = signalling.get(signalling.partition_point(|&number| number < awaited)) else {
            let cause = format!(
                "this step waits for step {awaited} of thread block {lane}, which has `hasdep=\"0\"` and so never signals \
                 its end: the schedule would hang in MSCCL and RCCL"
            );
            return Err((step.line, cause, "set `hasdep=\"1\"` on every step that another step waits for"));
        };
        step.after = Some((lane, first_step + signal));
    }
    Ok(())
}

/// `buffers` has the name, first block and length of each. `private` is the lane's own room.
fn instruction(
    element: Element,
    number: u32,
    buffers: &[(&str, u32, u32)],
    private: u32,
) -> Result<Instruction, Mistake> {
    let written = element.text("type")?;
    let Some(kind) =
        ["s", "r", "rcs", "rrc", "rrs", "rrcs", "cpy", "re", "nop"].into_iter().find(|known| *known == written)
    else {
        return element.mistake(
            format!("there is no step of type {written:?}"),
            "choose s, r, rcs, rrc, rrs, rrcs, cpy, re or nop",
        );
    };
    let count = if kind == "nop" { 0 } else { element.number("cnt", 1..=MAX_CHUNKS)? as u32 };
    let place = |buffer: &str, offset: &str| {
        let name = element.text(buffer)?;
        let Some(&(_, first, length)) = buffers.iter().find(|known| known.0 == name) else {
            return element.mistake(format!("there is no buffer {name:?}"), "choose i, o or s");
        };
        match element.number(offset, 0..=MAX_CHUNKS)? as u32 {
            offset if offset + count <= length => Ok(first + offset),
            offset => element.mistake(
                format!("{count} chunks from {offset} are beyond the {length} of buffer {name}"),
                "correct the offset or `cnt`",
            ),
        }
    };
    let (source, destination) = (|| place("srcbuf", "srcoff"), || place("dstbuf", "dstoff"));
    let with = matches!(kind, "rrc" | "rrs" | "rrcs").then(source).transpose()?;
    let value = match kind {
        "nop" => 0,
        "s" => source()?,
        "rrs" => private,
        _ => destination()?,
    };
    let copied = matches!(kind, "cpy" | "re").then(source).transpose()?;
    let depid = element.optional("depid", -1..=MAX_CHUNKS)?.filter(|&lane| lane >= 0);
    Ok(Instruction {
        after: depid
            .map(|lane| element.number("deps", 0..=MAX_CHUNKS).map(|step| (lane as u32, step as u32)))
            .transpose()?,
        receive: (kind.starts_with('r') && kind != "re").then_some(Receive { position: 0, count, with, into: value }),
        copy: copied.map(|from| Copy { from, count, with: (kind == "re").then_some(value), into: value }),
        send: kind.ends_with('s').then_some(Send {
            peer: Peer::Group,
            from: value,
            count,
            lane: 0,
            step: 0,
            position: 0,
        }),
        count,
        kind,
        line: element.line(),
        number: Some(number),
        signals: element.optional("hasdep", 0..=1)? != Some(0),
    })
}

/// Aims each send at its receive: on a connection, the k-th of one meets the k-th of the other.
fn connect(gpus: &mut [Gpu], connections: Connections) -> Result<(), Mistake> {
    for ((from, to, channel), [sends, receives]) in connections {
        let name = format!("from rank {from} to rank {to} on channel {channel}");
        for turn in 0..sends.len().max(receives.len()) {
            let at = |rank: u32, place: Option<&(u32, u32)>| {
                place.map(|&(lane, step)| &gpus[rank as usize].lanes[lane as usize][step as usize])
            };
            match (at(from, sends.get(turn)), at(to, receives.get(turn))) {
                (Some(send), Some(receive)) if send.count == receive.count => {}
                (Some(send), Some(receive)) => {
                    let cause = format!(
                        "this sends {} chunks {name}, and line {} receives {}",
                        send.count, receive.line, receive.count
                    );
                    return Err((send.line, cause, "give both the same `cnt`"));
                }
                (send, receive) => {
                    let what = if send.is_some() {
                        "nobody receives this send"
                    } else {
                        "nobody sends to this receive, so it would deadlock"
                    };
                    let line = send.or(receive).map_or(1, |step| step.line);
                    return Err((line, format!("{name}, {what}"), "a connection needs as many sends as receives"));
                }
            }
            let ((lane, step), (far_lane, far_step)) = (sends[turn], receives[turn]);
            for send in gpus[from as usize].lanes[lane as usize][step as usize].send.iter_mut() {
                (send.peer, send.lane, send.step) = (Peer::Member(to), far_lane, far_step);
            }
        }
    }
    Ok(())
}
