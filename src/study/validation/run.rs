//! One run of one test, as any of its formats describes it, and the series of times that it yields.

use std::collections::BTreeMap;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::{self, counted};
use flitwise_workload::{Algorithm, Collective};

use super::diagnostics::refusal;
use super::identity::{Columns, Evidence};
use super::library::NcclFacts;
use super::names;
use super::ranks::{RankLayout, Ranks};
use super::row::{Check, SizeRow};
use super::series::{Choice, Launch, MeasuredCluster, Series, UserChoices, to_be};
use super::systems::{self, System};

/// The most bus bandwidth, in GB/s, that the four NICs of an NVL72's host can account for, at 800 Gb/s each.
const MAX_NETWORK_BUSBW: f64 = 400.0;
/// From this size on, a collective within an NVL72 is faster than [`MAX_NETWORK_BUSBW`].
const MIN_SATURATING_SIZE: u64 = 1 << 30;

/// The options of the test that affect its times.
#[derive(Clone, Copy, Default)]
pub struct TestFlags {
    /// The option `-g`.
    pub gpus_per_thread: Option<u32>,
    /// The option `-m`.
    pub aggregated_calls: Option<u32>,
    /// The option `-G`.
    pub graph_launches: Option<u32>,
    /// The option `-z`.
    pub is_blocking: bool,
    /// The option `-R 1`.
    pub registers_buffers: bool,
}

/// What a file says about one run.
#[derive(Clone, Default)]
pub struct TestRun {
    /// The line that messages about the whole run point to: its table's heading, or else its first line.
    pub line: Option<usize>,
    /// The name that the test printed for itself.
    pub test: Option<String>,
    /// The program in a command line that the log shows before the run.
    pub command: Option<String>,
    pub flags: TestFlags,
    pub ranks: Ranks,
    pub library: NcclFacts,
    /// The algorithm that `flitwise collective` was told to use, in its own output.
    pub forced_algorithm: Option<Algorithm>,
    pub columns: Columns,
    /// The rows of every size but zero.
    pub rows: Vec<SizeRow>,
    /// The lines of the rows that end before their first time and its check.
    pub cut_rows: Vec<Option<usize>>,
    /// The verdict at the end of the run on all its checks.
    pub passed_checks: Option<bool>,
    /// A reason to refuse the run that its reader has already found.
    pub refusal: Option<Diagnostic>,
}

impl TestRun {
    /// Returns the name of the run's GPUs, which is empty if it lists none.
    pub fn system(&self) -> &str {
        self.ranks.iter().next().map_or("", |rank| &rank.gpu)
    }

    /// Makes a series for each data type and operator of the run. `source` is the name of its file.
    pub fn series(&self, source: &str, given: &UserChoices) -> Result<Vec<Series>, Diagnostic> {
        let layout = self.ranks.layout(self.line)?;
        let stated_ranks = layout.and_then(|layout| layout.ranks).or(self.library.ranks);
        let gpus = stated_ranks.or(layout.map(|layout| layout.all_ranks)).unwrap_or(0);
        let mut system = System {
            name: self.system(),
            gpus,
            hosts: layout.map(|layout| layout.hosts).max(self.library.domains),
            is_one_domain: self.library.is_one_domain(gpus),
            domains: None,
            has_unequal_hosts: layout.is_some_and(|layout| layout.has_unequal_hosts),
            line: self.line,
        };
        self.check_readable()?;

        let mut warnings = Vec::new();
        let evidence = Evidence {
            rows: &self.rows,
            columns: self.columns,
            test: self.test.as_deref(),
            command: self.command.as_deref(),
            file_name: source,
            given: given.collective,
            layout,
            stated_ranks,
            line: self.line,
        };
        let (collective, gpus) = evidence.identify(&mut warnings)?;
        system.gpus = gpus;
        system.domains = self.library.domain_count(gpus, system.hosts);
        let pods = system.pods(given, &mut warnings)?;
        self.library.check_transport(pods)?;
        if pods == 1 {
            self.check_busbw(&system, given)?;
        }
        let pod = system.pod(pods, given, &mut warnings)?;
        let transport = self.library.transport.filter(|_| pods > 1);
        let cluster = MeasuredCluster { pods, transport, ..MeasuredCluster::default() };
        if pods > 1 && !given.has_nics && !system.name.starts_with(systems::SIMULATED) {
            warnings.push(
                "a log does not give the number or the rate of the NICs, so the pod's defaults are taken; \
                 `cluster.nics` and `cluster.nic_rate` set them"
                    .into(),
            );
        }
        warnings.extend(self.caveats_about_ranks(&system, pods, layout));
        warnings.extend(self.library.caveats());
        let launch = self.launch(&mut warnings);

        let mut kinds = BTreeMap::<(&str, &str), Vec<&SizeRow>>::new();
        for row in self.usable_rows(collective, gpus, pods, &mut warnings)? {
            let operator = row.operator.as_deref().filter(|_| collective.reduces()).unwrap_or("");
            kinds.entry((&row.data_type, operator)).or_default().push(row);
        }
        let mut all = Vec::new();
        for (&(data_type, operator), rows) in &kinds {
            let mut conditions = Vec::new();
            let switch_can_reduce = operator.is_empty() || names::is_switch_reduction(data_type, operator);
            if kinds.len() > 1 || !switch_can_reduce {
                conditions.push(format!("{data_type} {operator}").trim_end().to_owned());
            }
            let wanted = given.algorithm_for(collective);
            let mut tuning = self.library.tuning(collective, wanted, switch_can_reduce, pods, &mut conditions)?;
            if system.name.starts_with(systems::SIMULATED) {
                tuning.algorithm = self.forced_algorithm.or(wanted).unwrap_or(Algorithm::Auto);
                tuning.algorithms = None;
            } else if tuning.algorithm == Algorithm::InNetwork && wanted.is_none() && system.lacks_nvls() {
                warnings
                    .push("NCCL_ALGO asks for NVLS, which these GPUs cannot use, so NCCL fell back to its ring".into());
                tuning.algorithm = Algorithm::Ring;
            }
            let mut times = Vec::new();
            for row in rows {
                if let Some(micros) = row.time() {
                    times.push((row.size, micros));
                }
                if let Ok(Some(choice)) = self.choice(row, collective, pods) {
                    tuning.choices.insert(row.size, choice);
                }
            }
            times.sort_by_key(|&(size, _)| size);
            all.push(Series {
                system: system.name.into(),
                pod,
                cluster,
                gpus,
                hosts: system.hosts,
                collective,
                tuning,
                source: source.into(),
                launch,
                times,
                conditions,
                warnings: std::mem::take(&mut warnings),
            });
        }
        Ok(all)
    }

    /// Refuses a run that has no rows, has a damaged one, or mixes models of GPU.
    fn check_readable(&self) -> Result<(), Diagnostic> {
        if let Some(diagnostic) = &self.refusal {
            return Err(diagnostic.clone());
        }
        if self.rows.is_empty() {
            let line = self.cut_rows.first().copied().unwrap_or(self.line);
            let cause = "the run ends before it has timed any size above zero";
            return Err(refusal(line, cause, "give the log of a run that did not fail or hang"));
        }
        self.rows.iter().try_for_each(SizeRow::verify)?;
        let first = systems::model(self.system());
        if let Some(other) = self.ranks.iter().find(|rank| systems::model(&rank.gpu) != first) {
            let cause = format!("the run mixes {:?} with {:?}", self.system(), other.gpu);
            return Err(refusal(self.line, cause, "measure on GPUs of one model"));
        }
        Ok(())
    }

    /// Says what is assumed about the ranks and their hosts.
    fn caveats_about_ranks(&self, system: &System, pods: u32, layout: Option<RankLayout>) -> Vec<String> {
        let mut caveats = Vec::new();
        let gpus = system.gpus;
        match layout {
            None if system.hosts.is_none() && pods == 1 => {
                caveats.push(format!("the file does not list its hosts; its {gpus} ranks are taken to be in one pod"));
            }
            Some(RankLayout { missing: missing @ 1.., all_ranks, hosts, .. }) => caveats.push(format!(
                "the log lists only {} of its {all_ranks} ranks; by their devices, they are on {}",
                all_ranks - missing,
                counted(hosts, "host")
            )),
            Some(RankLayout { groups: Some(groups @ 2..), .. }) => {
                caveats.push(format!("{groups} groups of {gpus} ranks ran at once; one group is simulated"));
            }
            _ => {}
        }
        if let Some(hosts @ 2..) = system.hosts
            && pods == 1
            && system.is_one_domain.is_none()
            && self.best_large_busbw().is_none()
        {
            caveats.push(format!("{hosts} hosts are taken for one NVL72; with NCCL_DEBUG=INFO, the log would tell"));
        }
        caveats
    }

    /// Returns the highest bus bandwidth among the sizes that fill the links, if the run has any.
    fn best_large_busbw(&self) -> Option<f64> {
        let large = self.rows.iter().filter(|row| row.size >= MIN_SATURATING_SIZE);
        large.map(|row| row.busbw.value).max_by(f64::total_cmp)
    }

    /// Refuses hosts that could be one NVL72, but are only as fast as a network. The user may still name their pod.
    fn check_busbw(&self, system: &System, given: &UserChoices) -> Result<(), Diagnostic> {
        if let Some(hosts @ 2..) = system.hosts
            && system.is_one_domain.is_none()
            && let Some(best) = self.best_large_busbw()
            && best < MAX_NETWORK_BUSBW
            && !given.has_pod
            && given.pods.is_none()
        {
            let cause = format!(
                "the ranks are on {hosts} hosts, and a busbw of {best} GB/s suggests that a network joined them"
            );
            let remedy =
                "give the number of NVLink domains with `--set cluster.pods=N`, which is 1 if the hosts were one NVL72";
            return Err(refusal(self.line, cause, remedy));
        }
        Ok(())
    }

    /// Returns how the collectives were launched. Anything unusual adds to `warnings`.
    fn launch(&self, warnings: &mut Vec<String>) -> Launch {
        let TestFlags { gpus_per_thread, aggregated_calls, graph_launches, is_blocking, registers_buffers } =
            self.flags;
        let mut unusual = Vec::new();
        if let Some(calls @ 2..) = aggregated_calls {
            unusual.push(format!("aggregated in groups of {calls} (-m)"));
        }
        if is_blocking {
            unusual.push("blocking (-z)".into());
        }
        if graph_launches > Some(0) {
            unusual.push("replayed from a CUDA graph (-G)".into());
        }
        if !unusual.is_empty() {
            warnings.push(format!(
                "the calls were {}, and single calls are simulated, so small sizes are not comparable",
                text::list(&unusual)
            ));
        }
        if registers_buffers {
            warnings.push("the buffers were registered (-R 1), which saves copies that are simulated".into());
        }
        match gpus_per_thread {
            Some(2..) => Launch::OneThread,
            None if self.ranks.shares_a_process() => {
                warnings.push("a process has several GPUs, and one thread is taken to have driven them".into());
                Launch::OneThread
            }
            _ if registers_buffers => Launch::RegisteredBuffers,
            _ if unusual.is_empty() => Launch::Plain,
            _ => Launch::Unusual,
        }
    }

    /// Returns what the library reported that it used for a row. The error is the name of an algorithm that is not
    /// modelled.
    fn choice<'a>(&'a self, row: &'a SizeRow, collective: Collective, pods: u32) -> Result<Option<Choice>, &'a str> {
        let bytes =
            row.count.zip(names::element_bytes(&row.data_type)).and_then(|(count, each)| count.checked_mul(each));
        let reported = row.algorithm_and_protocol.as_ref().or_else(|| self.library.choices.get(&bytes?));
        let Some((algorithm, protocol)) = reported.filter(|_| !collective.is_point_to_point()) else { return Ok(None) };
        let read_algorithm = if pods > 1 { names::algorithm_between_pods } else { names::algorithm };
        match (read_algorithm(algorithm), names::framing(protocol)) {
            (Some(algorithm), Some(framing)) => Ok(Some(Choice { algorithm, framing })),
            _ if algorithm == "N/A" => Ok(None),
            (None, _) => Err(algorithm),
            (Some(_), None) => Err(protocol),
        }
    }

    /// Returns why a row cannot be compared with a simulation, as the end of a sentence about the row.
    fn flaw(&self, row: &SizeRow, collective: Collective, gpus: u32, pods: u32) -> Option<String> {
        // A deviation is printed with one digit, so the test's own verdict on it is the better one.
        let passed_anyway = self.passed_checks == Some(true) && matches!(row.check, Check::Deviation(_));
        if row.has_failed(gpus) && !passed_anyway {
            return Some("the test found wrong values (`#wrong` or `error`)".into());
        }
        if row.time().is_none() {
            return Some("the time is the host's (-C 1), and algbw has too few digits to give the collective's".into());
        }
        self.choice(row, collective, pods).err().map(|name| format!("the library used {name}, which is not modelled"))
    }

    /// Returns the rows that can be compared with a simulation. The others are counted in `warnings`.
    fn usable_rows(
        &self,
        collective: Collective,
        gpus: u32,
        pods: u32,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<&SizeRow>, Diagnostic> {
        let mut usable = Vec::new();
        let mut left_out = BTreeMap::<String, usize>::new();
        for row in &self.rows {
            match self.flaw(row, collective, gpus, pods) {
                Some(flaw) => *left_out.entry(flaw).or_default() += 1,
                None => usable.push(row),
            }
        }
        if usable.is_empty() {
            let cause = format!("no row can be used: {}", text::list(left_out.keys()));
            return Err(refusal(self.line, cause, "measure again, with the test's default options"));
        }
        let total = self.rows.len() + self.cut_rows.len();
        for (flaw, count) in left_out {
            warnings.push(format!("{count} of {total} rows {} left out: {flaw}", to_be(count)));
        }
        if let Some(line) = self.cut_rows.first() {
            let count = self.cut_rows.len();
            let place = line.map_or(String::new(), |line| format!(", first at line {line}"));
            warnings
                .push(format!("{count} of {total} rows {} left out: the figures are cut short{place}", to_be(count)));
        }
        if self.passed_checks == Some(false) && !self.rows.iter().any(|row| row.has_failed(gpus)) {
            warnings.push("the test's check of the data FAILED, though no row shows where".into());
        }
        Ok(usable)
    }
}
