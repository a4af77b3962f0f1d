//! Chakra execution traces: a file of nodes for each rank, and perhaps a file of groups.

mod file;
mod groups;
mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use file::{File, Work};
use groups::Groups;

use super::collective::Collective;
use super::graph::{Graph, MOST_NODES, Problem, Replay, Task, Tuning};
use super::roofline::Roofline;
use super::trace::{KEY, check_ranks, file_name};
use super::{Context, Outline, Platform, Reading, Settings};
use crate::support::{Inputs, Invalid};
use crate::transaction::{DataType, Id, MOST_ACCELERATORS};
use crate::units::{Bytes, Picos};

pub struct Trace {
    name: String,
    files: Vec<File>,
    groups: Groups,
}

/// The prefix and the rank in a name such as `llama.3.et`.
fn split(name: &str) -> Option<(&str, u32)> {
    let (prefix, rank) = name.strip_suffix(".et").or(name.strip_suffix(".eg"))?.rsplit_once('.')?;
    Some((prefix, rank.parse().ok().filter(|number: &u32| number.to_string() == rank)?))
}

/// By prefix and rank, the files that a path may mean: all in a folder, or those of its prefix.
fn candidates(path: &Path, inputs: &mut Inputs) -> BTreeMap<String, BTreeMap<u32, PathBuf>> {
    let name = file_name(path);
    let (folder, wanted) = match path.is_dir() {
        true => (path, None),
        false => (path.parent().unwrap_or(path), Some(split(&name).map_or(&*name, |parts| parts.0))),
    };
    let watched = wanted.map(str::to_owned);
    inputs.watch(folder, move |name| {
        split(name).is_some_and(|(prefix, _)| watched.as_ref().is_none_or(|watched| watched == prefix))
    });
    let mut found = BTreeMap::<_, BTreeMap<_, _>>::new();
    for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if let Some((prefix, rank)) =
            split(&file_name(&path)).filter(|parts| wanted.is_none_or(|wanted| wanted == parts.0))
        {
            found.entry(prefix.to_owned()).or_default().insert(rank, path);
        }
    }
    found
}

pub fn is_named_by(path: &Path) -> bool {
    path.is_dir()
        || path.extension().is_some_and(|end| end == "et" || end == "eg")
        || !path.exists() && !candidates(path, &mut Inputs::default()).is_empty()
}

impl Trace {
    pub fn read(
        path: &Path,
        settings: &Settings,
        inputs: &mut Inputs,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Invalid> {
        let mut found = candidates(path, inputs);
        let Some((name, paths)) = found.pop_first() else {
            let remedy =
                "a Chakra trace is a file PREFIX.RANK.et for each rank from 0; give their folder or their prefix";
            return Err(Invalid::new(KEY, format!("there is no trace at {}", path.display()), remedy));
        };
        if let Some((other, _)) = found.first_key_value() {
            let cause = format!("{} holds several traces, such as {name} and {other}", path.display());
            return Err(Invalid::new(KEY, cause, "add the prefix of one to the path"));
        }
        let last = paths.keys().last().copied().unwrap_or(0);
        if last >= MOST_ACCELERATORS {
            let cause = format!("{name} has {} ranks, and a pod has at most {MOST_ACCELERATORS}", u64::from(last) + 1);
            return Err(Invalid::new(KEY, cause, "use a smaller trace"));
        }
        if let Some(missing) = (0..last).find(|rank| !paths.contains_key(rank)) {
            let cause =
                format!("the file of rank {missing} is missing: there is {name}.{last}.et, and no {name}.{missing}.et");
            return Err(Invalid::new(KEY, cause, "every rank from 0 needs a file"));
        }
        let (mut files, mut room) = (Vec::new(), MOST_NODES);
        for (rank, path) in &paths {
            let file = File::read(path, room, inputs);
            let file = file.map_err(|(cause, remedy)| {
                Invalid::new(KEY, format!("{}, rank {rank}: {cause}", file_name(path)), remedy)
            })?;
            room -= file.nodes.len() as u64;
            files.push(file);
        }
        let notes: BTreeSet<&str> = files.iter().flat_map(|file| file.notes.keys().copied()).collect();
        for note in notes {
            let count: u64 = files.iter().filter_map(|file| file.notes.get(note)).sum();
            warnings.push(format!("{name}: {count} {note}"));
        }
        if last > 0 && last.is_multiple_of(2) {
            warnings.push(format!("{name} has an odd number of ranks, {}; no file says how many there should be, so check that none is missing", last + 1));
        }
        let groups = Groups::read(settings.groups.as_deref(), &paths[&0].with_file_name(&name), &files, inputs)?;
        Ok(Self { name, files, groups })
    }

    /// One file alone is given to every accelerator.
    pub fn ranks(&self) -> Option<u32> {
        Some(self.files.len() as u32).filter(|&ranks| ranks > 1)
    }

    pub fn build(
        &self,
        given: &Settings,
        used: &mut Settings,
        context: Context,
        platform: &Platform,
        warnings: &mut Vec<String>,
    ) -> Result<Replay, Invalid> {
        let (name, ranks) = (&self.name, self.ranks().unwrap_or(context.accelerators.into()));
        check_ranks(name, ranks, context, warnings)?;
        if self.ranks().is_none() {
            warnings.push(format!(
                "{name} has only the file of rank 0, so each of the {ranks} accelerators runs a copy of it"
            ));
            if self.files[0].nodes.len() as u64 * u64::from(ranks) > MOST_NODES {
                let cause = format!("{ranks} copies of {name} are more than {MOST_NODES} nodes");
                return Err(Invalid::new("pod.accelerators", cause, "choose fewer"));
            }
        }
        used.groups.clone_from(&self.groups.path);
        let counts_elements = self.files[0].counts_elements;
        let element = *used.element.insert(given.element.unwrap_or(Bytes(if counts_elements { 2 } else { 1 })));
        let element = Invalid::unless_within("workload.element", element, Bytes(1)..=Bytes(16))?.0;
        if counts_elements && given.element.is_none() {
            warnings.push(format!(
                "{name} is from STAGE, whose sizes count elements: each is taken as 2 B; ASTRA-sim takes `workload.element` as 1B"
            ));
        }
        let works = || self.files.iter().flat_map(|file| &file.nodes);
        let is_estimated = works().any(|work| matches!(work, Work::Estimated { .. }));
        let unused = &mut Settings::default();
        let roofline = Roofline::new(given, if is_estimated { used } else { unused })?;
        if works().any(|work| matches!(work, Work::Collective { dimensions: Some(_), .. })) {
            used.dimensions.clone_from(&given.dimensions);
        }
        let tuning = Tuning::new(given, used, platform, DataType::Bf16, true)?;

        let (graph, known) = (Graph::new(ranks as usize), BTreeMap::new());
        let mut builder =
            Builder { trace: self, graph, known, alone: 0, element, roofline, dimensions: used.dimensions.as_deref() };
        for rank in 0..ranks as Id {
            let copied = |error: Invalid| match self.ranks() {
                Some(_) => error,
                None => Invalid {
                    cause: format!("only rank 0 has a file, so all {ranks} ranks run it: {}", error.cause),
                    remedy: "add the other ranks' files".into(),
                    ..error
                },
            };
            builder.add(rank, &self.files[usize::from(rank) % self.files.len()]).map_err(copied)?;
        }
        if builder.alone > 0 {
            warnings
                .push(format!("{name}: {} collectives are in groups of one rank, so they move nothing", builder.alone));
        }
        let unit = if element == 1 { "bytes".into() } else { format!("elements of {element} B") };
        let mut reading = Reading {
            format: "chakra",
            ranks: self.files.len() as u32,
            nodes: works().count() as u64,
            groups: builder.known.len(),
            size_convention: format!("one rank's input, in {unit}"),
            ..Reading::default()
        };
        for work in works() {
            match *work {
                Work::Timed { time, .. } => reading.compute_ns += time.as_nanos(),
                Work::Collective { collective, size, .. } => reading.count(collective.name(), size),
                Work::Message { sends, size, .. } => reading.count(if sends { "send" } else { "receive" }, size),
                Work::Nothing | Work::Estimated { .. } => {}
            }
        }
        let outline =
            Outline { description: format!("Chakra trace {name}"), reading: Some(reading), ..Outline::default() };
        Replay::new(builder.graph, &tuning, outline, KEY, warnings)
    }
}

/// A group by its name, or by its lowest rank and the dimensions that it spans.
type GroupKey = (String, Id, Option<u32>);

struct Builder<'a> {
    trace: &'a Trace,
    graph: Graph,
    known: BTreeMap<GroupKey, u32>,
    /// The collectives that have only one member.
    alone: u64,
    element: u64,
    roofline: Roofline,
    dimensions: Option<&'a [u32]>,
}

impl Builder<'_> {
    fn add(&mut self, rank: Id, file: &File) -> Result<(), Invalid> {
        let invalid = |(cause, remedy): Problem| Invalid::new(KEY, cause, remedy);
        self.graph.ranks[usize::from(rank)].origin = Some((file.name.clone(), file.ids.clone()));
        for (node, work) in (0..).zip(&file.nodes) {
            let task = match *work {
                Work::Timed { time, on_host: true } => Task::Host(time),
                Work::Timed { time, .. } => Task::Compute(time),
                Work::Estimated { operations, size } => {
                    Task::Compute(self.roofline.time(operations as f64, size as f64 * self.element as f64))
                }
                _ => Task::Delay(Picos(0)),
            };
            self.graph.add(rank, task, file.leaders(node).iter().copied());
            if let Work::Collective { collective, size, group, dimensions } = *work {
                let group = self.group((rank, node), &file.groups[group as usize], dimensions)?;
                self.alone += u64::from(self.graph.members(group).len() == 1);
                let gathers = matches!(collective, Collective::AllGather | Collective::Gather);
                let whole = size
                    .saturating_mul(self.element * if gathers { self.graph.members(group).len() as u64 } else { 1 });
                let whole = if collective == Collective::Barrier { 0 } else { whole };
                self.graph.join((rank, node), group, collective, whole).map_err(invalid)?;
            }
        }
        // Messages with equal tags match in the order in which they run.
        for &node in &file.messages {
            let Work::Message { sends, peer, tag, size } = file.nodes[node as usize] else { continue };
            if peer == i64::from(rank) || !(0..self.graph.ranks.len() as i64).contains(&peer) {
                let (ranks, name) = (self.graph.ranks.len(), self.graph.name(rank, node));
                let cause =
                    format!("{name} has rank {peer} as its peer, which is not another of the trace's {ranks} ranks");
                return Err(Invalid::new(KEY, cause, "check that no rank's file is missing"));
            }
            let ends = if sends { (rank, peer as Id) } else { (peer as Id, rank) };
            self.graph.message((rank, node), ends, tag, size.saturating_mul(self.element)).map_err(invalid)?;
        }
        Ok(())
    }

    /// `spanned` has a bit for each dimension, if the collective leaves some out.
    fn group(&mut self, (rank, node): (Id, u32), name: &str, spanned: Option<u32>) -> Result<u32, Invalid> {
        let (ranks, groups) = (self.graph.ranks.len() as u32, &self.trace.groups);
        let spanned = spanned.filter(|_| name.is_empty());
        let members = spanned.map(|spanned| self.along((rank, node), spanned)).transpose()?;
        let is_everyone = spanned.is_none() && (name.is_empty() || name == "0" && !groups.defines(name));
        let key =
            (if is_everyone { "" } else { name }.to_owned(), members.as_ref().map_or(0, |members| members[0]), spanned);
        if let Some(&group) = self.known.get(&key) {
            return Ok(group);
        }
        let (title, members) = match members {
            Some(members) => (format!("the group along rank {}'s dimensions", members[0]), members),
            None if is_everyone => ("the group of all ranks".into(), (0..ranks as Id).collect()),
            None => (format!("group {name}"), groups.members(name, ranks, || self.graph.name(rank, node))?),
        };
        let group = self.graph.group(title, members);
        self.known.insert(key, group);
        Ok(group)
    }

    /// The ranks that differ from one only in some dimensions. The first dimension varies fastest.
    fn along(&self, (rank, node): (Id, u32), spanned: u32) -> Result<Vec<Id>, Invalid> {
        let (key, ranks) = ("workload.dimensions", self.graph.ranks.len() as u32);
        let is_whole = |sizes: &&[u32]| {
            sizes.len() <= 32 && sizes.iter().try_fold(1u32, |all, &size| all.checked_mul(size)) == Some(ranks)
        };
        let Some(sizes) = self.dimensions.filter(is_whole) else {
            let cause =
                format!("{} spans only some dimensions of the network (`involved_dim`)", self.graph.name(rank, node));
            return Err(Invalid::new(
                key,
                cause,
                format!("list their sizes, whose product must be {ranks}, as ASTRA-sim's `npus_count` does"),
            ));
        };
        let is_member = |other: &Id| {
            let mut places = sizes
                .iter()
                .scan(1, |stride, &size| Some((std::mem::replace(stride, *stride * size), size)))
                .enumerate();
            places.all(|(bit, (stride, size))| {
                spanned >> bit & 1 == 1 || u32::from(*other) / stride % size == u32::from(rank) / stride % size
            })
        };
        Ok((0..ranks as Id).filter(is_member).collect())
    }
}
