//! Turns the nested elements `algo`, `gpu`, `tb` and `step` into a schedule.

use std::collections::BTreeMap;
use std::ops::Range;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::support::text::is_same_name;
use flitwise_base::transaction::MAX_ACCELERATORS;

use super::algorithm::{Gpu, Instruction, MscclAlgorithm, Opcode};
use super::element::{Element, XmlFile};
use crate::collective::{Buffers, CopyOp, Peer, ReceiveOp, ScheduleShape, SendOp, StepId};
use crate::collective_kind::Collective;
use crate::formats::text_file::TextFile;
use crate::keys::COLLECTIVE;
use crate::software::{Framing, MAX_THREAD_BLOCKS};

/// The most chunks in one buffer or in one step.
const MAX_CHUNKS: i64 = 1 << 20;
/// The most chunks in all the buffers of all the ranks.
const MAX_TOTAL_CHUNKS: u64 = 1 << 26;
/// The value of `send`, `recv` or `depid` that stands for none.
const NONE: i64 = -1;

/// A connection carries messages in order from one rank to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Connection {
    sender: u32,
    receiver: u32,
    /// The attribute `chan`, which tells apart the connections between two ranks.
    number: i64,
}

/// The steps that use one connection, in order.
#[derive(Default)]
struct ConnectionSteps {
    sends: Vec<StepId>,
    receives: Vec<StepId>,
}

type Connections = BTreeMap<Connection, ConnectionSteps>;

/// The blocks of the three buffers that a step can name. The input and the output overlap if the algorithm is in place.
struct NamedBuffers {
    input: Range<u32>,
    output: Range<u32>,
    scratch: Range<u32>,
}

/// Parses a file. `assume_in_place` applies to a file that has no attribute `inplace`.
pub fn algorithm(file: TextFile, resolver: &Resolver, assume_in_place: bool) -> Result<MscclAlgorithm, Diagnostic> {
    let xml = XmlFile::parse(file)?;
    let algo = xml.root();
    if algo.tag() != "algo" {
        return Err(algo.error("the XML is not an MSCCL algorithm", "its outermost element must be <algo>"));
    }
    let gpu_elements = algo.numbered_children("gpu", "id")?;
    let declared_ranks = algo.optional_number("ngpus", 2..=MAX_ACCELERATORS.into())?;
    let members = declared_ranks.unwrap_or(gpu_elements.len() as i64) as u32;
    if members as usize != gpu_elements.len() || !(2..=MAX_ACCELERATORS).contains(&members) {
        let cause = format!("there are {} <gpu> for {members} ranks", gpu_elements.len());
        return Err(algo.error(cause, format!("give one to each of 2 to {MAX_ACCELERATORS} ranks")));
    }
    let collective = collective(algo, resolver)?;
    let blocks = algo.number("nchunksperloop", 1..=MAX_CHUNKS)? as u32;
    if collective.has_shares() && !blocks.is_multiple_of(members) {
        let cause = format!("{blocks} chunks cannot be shared among {members} ranks");
        return Err(algo.error(cause, "correct `nchunksperloop`"));
    }
    let framing = match algo.optional_text("proto").unwrap_or("simple").to_lowercase().as_str() {
        "simple" => Framing::Simple,
        "ll" => Framing::Ll,
        "ll128" => Framing::Ll128,
        other => return Err(algo.error(format!("there is no protocol {other:?}"), "choose Simple, LL or LL128")),
    };
    let in_place_flag = algo.optional_number("inplace", 0..=1)?;
    let serves_out_of_place = algo.optional_number("outofplace", 0..=1)? == Some(1);
    let is_in_place = in_place_flag.map_or(assume_in_place, |flag| flag == 1) && !serves_out_of_place;
    let min_bytes = algo.optional_number("minBytes", 0..=i64::MAX)?.unwrap_or(0) as u64;
    let max_bytes = match algo.optional_number("maxBytes", 0..=i64::MAX)? {
        None | Some(0) => u64::MAX,
        Some(bytes) => bytes as u64,
    };

    let mut shape = ScheduleShape::single_channel(collective, members, blocks, 1);
    shape.has_explicit_thread_blocks = true;
    let mut gpus = Vec::new();
    let mut connections = Connections::new();
    let mut total_chunks = 0;
    for (rank, element) in (0..).zip(gpu_elements) {
        let buffers = named_buffers(element, rank, &shape, is_in_place)?;
        let gpu = gpu(element, rank, members, &buffers, &mut connections)?;
        total_chunks += u64::from(gpu.buffers.end);
        if total_chunks > MAX_TOTAL_CHUNKS {
            let cause = format!("the buffers have more than {MAX_TOTAL_CHUNKS} chunks");
            return Err(element.error(cause, "use a smaller schedule"));
        }
        shape.channels = shape.channels.max(gpu.thread_blocks.len() as u32);
        for instructions in &gpu.thread_blocks {
            shape.steps = shape.steps.max(instructions.len() as u32);
            for instruction in instructions {
                shape.blocks_per_message = shape.blocks_per_message.max(instruction.count);
            }
        }
        gpus.push(gpu);
    }
    for (connection, steps) in connections {
        connect(&mut gpus, connection, &steps, file)?;
    }
    Ok(MscclAlgorithm {
        shape,
        gpus,
        framing,
        min_bytes,
        max_bytes,
        declares_collective: algo.optional_text("coll").is_some(),
        declares_placement: in_place_flag.is_some(),
    })
}

/// Returns the collective that the file names, or else that of `workload.collective`.
fn collective(algo: Element, resolver: &Resolver) -> Result<Collective, Diagnostic> {
    use Collective::*;
    let Some(name) = algo.optional_text("coll") else {
        let remedy = format!("set `{}`", resolver.name(&COLLECTIVE));
        return resolver.peek(&COLLECTIVE).ok_or_else(|| algo.error("the file does not name its collective", remedy));
    };
    let known = [AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast, Reduce, Gather, Scatter];
    known.into_iter().find(|collective| is_same_name(collective.name(), name)).ok_or_else(|| {
        let cause = format!("the result of {name:?} is not defined, so it cannot be checked");
        algo.error(cause, "use a standard collective")
    })
}

/// Lays out a rank's input, output and scratch space, in that order.
fn named_buffers(
    gpu: Element,
    rank: u32,
    shape: &ScheduleShape,
    is_in_place: bool,
) -> Result<NamedBuffers, Diagnostic> {
    let input_blocks = shape.collective.input_blocks(shape.members, shape.blocks);
    let output_blocks = shape.collective.output_blocks(shape.members, shape.blocks);
    let mut input = 0;
    let mut output = input_blocks;
    if is_in_place {
        // The shorter of the two buffers is the rank's own share of the longer one.
        let share_start = rank * (shape.blocks / shape.members);
        input = if input_blocks < output_blocks { share_start } else { 0 };
        output = if output_blocks < input_blocks { share_start } else { 0 };
    }
    let scratch = (input + input_blocks).max(output + output_blocks);
    let scratch_blocks = gpu.optional_number("s_chunks", 0..=MAX_CHUNKS)?.unwrap_or(0) as u32;
    Ok(NamedBuffers {
        input: input..input + input_blocks,
        output: output..output + output_blocks,
        scratch: scratch..scratch + scratch_blocks,
    })
}

/// Parses one rank, and adds its sends and receives to `connections`.
fn gpu(
    element: Element,
    rank: u32,
    members: u32,
    buffers: &NamedBuffers,
    connections: &mut Connections,
) -> Result<Gpu, Diagnostic> {
    let thread_block_elements = element.numbered_children("tb", "id")?;
    if thread_block_elements.len() > MAX_THREAD_BLOCKS as usize {
        let cause = format!("it has more than {MAX_THREAD_BLOCKS} thread blocks");
        return Err(element.error(cause, "use a smaller schedule"));
    }
    let copies = initial_copies(element, buffers)?;
    // If there are copies, they get a further thread block, and every other one starts with a step that waits for it.
    let inserted_steps = u32::from(!copies.is_empty());

    // After the named buffers, each thread block has private blocks for what it sends without storing it.
    let mut end = buffers.scratch.end;
    let mut thread_blocks = Vec::new();
    for (channel, thread_block) in (0..).zip(thread_block_elements) {
        let send_peer = thread_block.number("send", NONE..=i64::from(members) - 1)?;
        let receive_peer = thread_block.number("recv", NONE..=i64::from(members) - 1)?;
        // A thread block that only works locally needs no connection.
        let min_connection = if send_peer == NONE && receive_peer == NONE { NONE } else { 0 };
        let number = thread_block.optional_number("chan", min_connection..=i64::MAX)?.unwrap_or(0);

        let mut instructions = Vec::new();
        let mut private_blocks = 0;
        for (index, step) in (0..).zip(thread_block.numbered_children("step", "s")?) {
            let instruction = instruction(step, index, buffers, end)?;
            let id = StepId { channel, index: inserted_steps + index };
            if instruction.opcode.sends() {
                let receiver = other_rank(step, "send", send_peer, rank)?;
                connections.entry(Connection { sender: rank, receiver, number }).or_default().sends.push(id);
            }
            if instruction.opcode.receives() {
                let sender = other_rank(step, "recv", receive_peer, rank)?;
                connections.entry(Connection { sender, receiver: rank, number }).or_default().receives.push(id);
            }
            if instruction.opcode == Opcode::ReceiveReduceSend {
                private_blocks = instruction.count.max(private_blocks);
            }
            instructions.push(instruction);
        }
        end += private_blocks;
        thread_blocks.push(instructions);
    }
    resolve_dependencies(&mut thread_blocks, inserted_steps, element.file)?;
    if !copies.is_empty() {
        let last_copy = StepId { channel: thread_blocks.len() as u32, index: copies.len() as u32 - 1 };
        for instructions in &mut thread_blocks {
            let wait = Instruction { after: Some(last_copy), ..Instruction::new(Opcode::Nop, element.line()) };
            instructions.insert(0, wait);
        }
        thread_blocks.push(copies);
    }
    let buffers = Buffers { input: buffers.input.start, output: buffers.output.start, end };
    Ok(Gpu { buffers, line: element.line(), thread_blocks })
}

/// Checks that the `peer` in the `attribute` of a step's thread block is a rank other than `rank`.
fn other_rank(step: Element, attribute: &str, peer: i64, rank: u32) -> Result<u32, Diagnostic> {
    match u32::try_from(peer) {
        Ok(peer) if peer != rank => Ok(peer),
        _ => Err(step.error(
            format!("the thread block of this step names no other rank in `{attribute}`"),
            "name the peer there",
        )),
    }
}

/// Returns the steps for a rank's `<copy>` elements, which move chunks from its input to its output before the schedule
/// starts. Neighbouring chunks share a step, and a chunk that is already in its place needs none.
fn initial_copies(gpu: Element, buffers: &NamedBuffers) -> Result<Vec<Instruction>, Diagnostic> {
    let NamedBuffers { input, output, .. } = buffers;
    let mut instructions: Vec<Instruction> = Vec::new();
    for element in gpu.children().filter(|child| child.tag() == "copy") {
        let from = input.start + element.number("i_off", 0..=input.len() as i64 - 1)? as u32;
        let into = output.start + element.number("o_off", 0..=output.len() as i64 - 1)? as u32;
        if from == into {
            continue;
        }
        if let Some(Instruction { copy: Some(copy), count, .. }) = instructions.last_mut()
            && copy.from + copy.count == from
            && copy.into + copy.count == into
        {
            copy.count += 1;
            *count += 1;
        } else {
            let copy = Some(CopyOp { from, count: 1, reduce_with: None, into });
            instructions.push(Instruction { copy, count: 1, ..Instruction::new(Opcode::Copy, element.line()) });
        }
    }
    Ok(instructions)
}

/// Points each dependency at the step that ends the wait, allowing for the `inserted_steps` at the start of each thread
/// block. A thread block publishes its progress only at the steps that have `hasdep`, so a wait for any other step
/// lasts until the next of those.
fn resolve_dependencies(
    thread_blocks: &mut [Vec<Instruction>],
    inserted_steps: u32,
    file: TextFile,
) -> Result<(), Diagnostic> {
    let signalling_numbers = |instructions: &Vec<Instruction>| -> Vec<u32> {
        instructions.iter().filter(|step| step.signals_end).filter_map(|step| step.number).collect()
    };
    let signalling_steps: Vec<Vec<u32>> = thread_blocks.iter().map(signalling_numbers).collect();
    let lengths: Vec<usize> = thread_blocks.iter().map(Vec::len).collect();
    for instruction in thread_blocks.iter_mut().flatten() {
        let Some(StepId { channel, index: awaited }) = instruction.after else { continue };
        if lengths.get(channel as usize).is_none_or(|&length| awaited as usize >= length) {
            let cause = "it depends on a step that does not exist";
            return Err(file.error(instruction.line, cause, "correct `depid` and `deps`"));
        }
        let signalling_steps = &signalling_steps[channel as usize];
        let Some(signalling) = signalling_steps.get(signalling_steps.partition_point(|&step| step < awaited)) else {
            let cause = format!(
                "this step waits for step {awaited} of thread block {channel}, which has `hasdep=\"0\"` and so never \
                 signals its end: the schedule would hang in MSCCL and RCCL"
            );
            let remedy = "set `hasdep=\"1\"` on every step that another step waits for";
            return Err(file.error(instruction.line, cause, remedy));
        };
        instruction.after = Some(StepId { channel, index: inserted_steps + signalling });
    }
    Ok(())
}

/// Parses the step with this `number` in its thread block, whose private blocks start at `private_block`.
fn instruction(
    step: Element,
    number: u32,
    buffers: &NamedBuffers,
    private_block: u32,
) -> Result<Instruction, Diagnostic> {
    let written = step.text("type")?;
    let Some(opcode) = Opcode::ALL.into_iter().find(|opcode| opcode.name() == written) else {
        let cause = format!("there is no step of type {written:?}");
        return Err(step.error(cause, "choose s, r, rcs, rrc, rrs, rrcs, cpy, re or nop"));
    };
    let count = if opcode == Opcode::Nop { 0 } else { step.number("cnt", 1..=MAX_CHUNKS)? as u32 };
    let source = || operand(step, "srcbuf", "srcoff", count, buffers);
    let mut instruction = Instruction { count, number: Some(number), ..Instruction::new(opcode, step.line()) };

    let reduce_with = if opcode.reduces_what_it_receives() { Some(source()?) } else { None };
    // This is the first of the blocks that hold the step's result, which is also what it sends.
    let result = match opcode {
        Opcode::Nop => 0,
        Opcode::Send => source()?,
        Opcode::ReceiveReduceSend => private_block,
        _ => operand(step, "dstbuf", "dstoff", count, buffers)?,
    };
    if opcode.receives() {
        instruction.receive = Some(ReceiveOp { slot: 0, count, reduce_with, into: result });
    }
    if matches!(opcode, Opcode::Copy | Opcode::Reduce) {
        let reduce_with = (opcode == Opcode::Reduce).then_some(result);
        instruction.copy = Some(CopyOp { from: source()?, count, reduce_with, into: result });
    }
    if opcode.sends() {
        // `connect` fills in the peer and its step once all the ranks have been read.
        let to_step = StepId { channel: 0, index: 0 };
        instruction.send = Some(SendOp { peer: Peer::Group, from: result, count, to_step, slot: 0 });
    }
    if let Some(thread_block) = step.optional_number("depid", NONE..=MAX_CHUNKS)?
        && thread_block != NONE
    {
        let index = step.number("deps", 0..=MAX_CHUNKS)? as u32;
        instruction.after = Some(StepId { channel: thread_block as u32, index });
    }
    instruction.signals_end = step.optional_number("hasdep", 0..=1)? != Some(0);
    Ok(instruction)
}

/// Returns the first of the `count` blocks that a step names with two of its attributes.
fn operand(
    step: Element,
    buffer_attribute: &str,
    offset_attribute: &str,
    count: u32,
    buffers: &NamedBuffers,
) -> Result<u32, Diagnostic> {
    let name = step.text(buffer_attribute)?;
    let buffer = match name {
        "i" => &buffers.input,
        "o" => &buffers.output,
        "s" => &buffers.scratch,
        _ => return Err(step.error(format!("there is no buffer {name:?}"), "choose i, o or s")),
    };
    let offset = step.number(offset_attribute, 0..=MAX_CHUNKS)? as u32;
    if buffer.start + offset + count > buffer.end {
        let cause = format!("{count} chunks from {offset} are beyond the {} of buffer {name}", buffer.len());
        return Err(step.error(cause, "correct the offset or `cnt`"));
    }
    Ok(buffer.start + offset)
}

/// Aims each send of a connection at its receive. The k-th send meets the k-th receive.
fn connect(
    gpus: &mut [Gpu],
    connection: Connection,
    steps: &ConnectionSteps,
    file: TextFile,
) -> Result<(), Diagnostic> {
    let Connection { sender, receiver, number } = connection;
    let name = format!("from rank {sender} to rank {receiver} on channel {number}");
    for (&send_step, &receive_step) in steps.sends.iter().zip(&steps.receives) {
        let &Instruction { count: received, line: receive_line, .. } =
            gpus[receiver as usize].instruction(receive_step);
        let sending = &mut gpus[sender as usize].thread_blocks[send_step.channel as usize][send_step.index as usize];
        if sending.count != received {
            let cause =
                format!("this sends {} chunks {name}, and line {receive_line} receives {received}", sending.count);
            return Err(file.error(sending.line, cause, "give both the same `cnt`"));
        }
        if let Some(send) = &mut sending.send {
            send.peer = Peer::Member(receiver);
            send.to_step = receive_step;
        }
    }

    let remedy = "a connection needs as many sends as receives";
    if let Some(&step) = steps.sends.get(steps.receives.len()) {
        let cause = format!("nobody receives this send {name}");
        return Err(file.error(gpus[sender as usize].instruction(step).line, cause, remedy));
    }
    if let Some(&step) = steps.receives.get(steps.sends.len()) {
        let cause = format!("nobody sends to this receive {name}, so it would deadlock");
        return Err(file.error(gpus[receiver as usize].instruction(step).line, cause, remedy));
    }
    Ok(())
}
