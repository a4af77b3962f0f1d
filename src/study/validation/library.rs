//! What a file says about NCCL itself during a run: its environment variables, and its own messages.

use std::collections::BTreeMap;

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::bare_name;
use flitwise_workload::{Algorithm, Collective, Framing};

use super::diagnostics::refusal;
use super::names;
use super::series::Tuning;

/// The first version of NCCL with NVLS, as (major, minor).
const FIRST_WITH_NVLS: (u32, u32) = (2, 17);

/// The settings that change how NCCL crosses a network: SHARP in its switches, and copies through the host's memory.
const UNMODELLED_BETWEEN_PODS: [(&str, &str); 3] =
    [("NCCL_COLLNET_ENABLE", "1"), ("NCCL_NET_GDR_LEVEL", "0"), ("NCCL_NET_GDR_LEVEL", "LOC")];

/// The values of `NCCL_ALGO`. Within one NVLink domain, NCCL uses only the first three.
const ALGORITHMS: [&str; 8] = ["ring", "tree", "nvls", "nvlstree", "pat", "collnet", "collnetchain", "collnetdirect"];
const PROTOCOLS: [&str; 3] = ["ll", "ll128", "simple"];

/// Which collectives a variable affects.
#[derive(Clone, Copy)]
enum VariableScope {
    All,
    SendsAndReceives,
    Nvls,
}

/// Variables that change times in a way that the model cannot follow, with the values that leave NCCL as it is.
const UNMODELLED: [(&str, VariableScope, &[&str]); 14] = [
    ("NCCL_P2P_USE_CUDA_MEMCPY", VariableScope::All, &["0"]),
    ("NCCL_BUFFSIZE", VariableScope::All, &["4194304", "-2"]),
    ("NCCL_LL_BUFFSIZE", VariableScope::All, &["524288", "-2"]),
    ("NCCL_LL128_BUFFSIZE", VariableScope::All, &["4915200", "-2"]),
    ("NCCL_NTHREADS", VariableScope::All, &["512", "-2"]),
    ("NCCL_LL128_NTHREADS", VariableScope::All, &["640", "-2"]),
    ("NCCL_THREAD_THRESHOLDS", VariableScope::All, &[]),
    ("NCCL_SYM_KERNEL", VariableScope::All, &[]),
    ("NCCL_MIN_P2P_NCHANNELS", VariableScope::SendsAndReceives, &["1"]),
    ("NCCL_MAX_P2P_NCHANNELS", VariableScope::SendsAndReceives, &["32", "64"]),
    ("NCCL_P2P_NVL_CHUNKSIZE", VariableScope::SendsAndReceives, &["524288"]),
    ("NCCL_P2P_LL_THRESHOLD", VariableScope::SendsAndReceives, &["16384"]),
    ("NCCL_NVLS_NCHANNELS", VariableScope::Nvls, &[]),
    ("NCCL_NVLS_CHUNKSIZE", VariableScope::Nvls, &["131072"]),
];

/// The value of an environment variable, and the line that gives it.
#[derive(Clone)]
pub struct Variable {
    pub value: String,
    pub line: Option<usize>,
}

/// The facts about NCCL that a run's file has given so far.
#[derive(Clone, Default)]
pub struct NcclFacts {
    pub variables: BTreeMap<String, Variable>,
    /// The ranks of the communicator, by NCCL's own count.
    pub ranks: Option<u32>,
    /// What NCCL calls its nodes: the hosts, or the NVLink domains where NVLink joins hosts.
    pub domains: Option<u32>,
    /// The GPUs that NVLink joins across hosts, by NCCL's own count.
    clique_size: Option<u32>,
    /// The variables that a command sets to another variable's value, which the log does not show.
    unexpanded: Vec<String>,
    has_msccl_algorithms: bool,
    lacks_nvls: bool,
    /// The first line that connects two ranks through the network.
    network_line: Option<usize>,
    /// The first line that connects two ranks through the host's memory.
    shared_memory_line: Option<usize>,
    symmetric_kernel_line: Option<usize>,
    /// The first line that says that the network is TCP's sockets.
    socket_line: Option<usize>,
    /// The value of `cluster.transport` that NCCL's list of NICs shows.
    pub transport: Option<&'static str>,
    /// The algorithm and the protocol that NCCL reported, by the bytes of the call's count.
    pub choices: BTreeMap<u64, (String, String)>,
}

impl NcclFacts {
    /// Takes the facts from the text that follows `NCCL INFO`, or from the line with NCCL's version.
    pub fn read_message(&mut self, line: usize, message: &str) {
        let words = Vec::from_iter(message.split_whitespace());
        match words[..] {
            [name, "set", "by", "environment", "to", ref value @ ..] => {
                let value = value.join(" ").trim_end_matches('.').to_owned();
                self.variables.insert(name.into(), Variable { value, line: Some(line) });
            }
            ["comm", _, "rank", _, "nRanks", ranks, "nNodes", domains, ..] => {
                self.ranks = ranks.parse().ok();
                self.domains = self.domains.max(domains.parse().ok());
            }
            ["MNNVL", _, "cliqueId", _, "cliqueSize", size, ..] => self.clique_size = size.parse().ok(),
            ["Connected", count, "MSCCL", "algorithms", ..] => self.has_msccl_algorithms |= count != "0",
            ["NCCL", "version", version, ..] => {
                let mut numbers = version.split('.').map(str::parse);
                if let Some(Ok(major)) = numbers.next()
                    && let Some(Ok(minor)) = numbers.next()
                {
                    self.set_version(major, minor);
                }
            }
            ["NVLS", "multicast", "support", "is", "not", "available", ..] => self.lacks_nvls = true,
            [_, bytes, "Bytes", "->", "Algo", algorithm, "proto", protocol, ..] if message.contains("channel{") => {
                if let Ok(bytes) = bytes.parse() {
                    self.choices.insert(bytes, (algorithm.into(), protocol.into()));
                }
            }
            ["Using", "network", "Socket", ..] => {
                self.socket_line.get_or_insert(line);
            }
            // The list may also have the NICs of a storage network, which are rarely InfiniBand's.
            ["NET/IB", ":", "Using", ..] if words[3..].iter().any(|nic| nic.ends_with("/IB")) => {
                self.transport = Some("infiniband");
            }
            ["NET/IB", ":", "Using", ..] if message.contains("/RoCE") => self.transport = Some("roce"),
            [_, "[Symmetric]:", ..] => {
                self.symmetric_kernel_line.get_or_insert(line);
            }
            ["Channel" | "Ring", ..] if message.contains(" via NET/") => {
                self.network_line.get_or_insert(line);
            }
            ["Channel" | "Ring", ..] if message.contains(" via SHM") || message.contains(" via direct shared") => {
                self.shared_memory_line.get_or_insert(line);
            }
            _ => self.lacks_nvls |= message.contains(", 0 nvls channels"),
        }
    }

    pub fn set_version(&mut self, major: u32, minor: u32) {
        self.lacks_nvls |= (major, minor) < FIRST_WITH_NVLS;
    }

    /// Takes out the variables whose values are like `$ALGO`.
    pub fn set_aside_unexpanded_variables(&mut self) {
        let unexpanded = self.variables.extract_if(.., |_, variable| variable.value.starts_with('$'));
        self.unexpanded.extend(unexpanded.map(|(name, _)| name));
    }

    /// Says what may have changed the library's choices in a way that the file does not show.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        let matters =
            |name: &str| ["ALGO", "PROTO", "NVLS", "P2P", "CHANNELS", "CTAS"].iter().any(|part| name.contains(part));
        for name in self.unexpanded.iter().filter(|name| matters(name) && !self.variables.contains_key(*name)) {
            caveats.push(format!("the log does not show the value of {name}, so NCCL's default is simulated"));
        }
        if self.has_msccl_algorithms {
            caveats.push("MSCCL's algorithms were loaded, and NCCL's own are simulated".into());
        }
        if self.variables.get("NCCL_TUNER_PLUGIN").is_some_and(|plugin| plugin.value != "none")
            && self.choices.is_empty()
        {
            caveats.push(
                "NCCL_TUNER_PLUGIN may have chosen other algorithms, and NCCL's own choices are simulated".into(),
            );
        }
        caveats
    }

    /// Returns the variable `name`, if it has one of `values`.
    fn variable_with(&self, name: &str, values: &[&str]) -> Option<&Variable> {
        let variable = self.variables.get(name)?;
        values.iter().any(|value| value.eq_ignore_ascii_case(&variable.value)).then_some(variable)
    }

    /// Returns whether NVLink joined all the `ranks`, if NCCL says.
    pub fn is_one_domain(&self, ranks: u32) -> Option<bool> {
        if self.network_line.is_some() || self.variable_with("NCCL_MNNVL_ENABLE", &["0"]).is_some() {
            return Some(false);
        }
        self.domains.map(|domains| domains == 1).or(self.clique_size.map(|size| size >= ranks))
    }

    /// Returns the number of NVLink domains among so many ranks and hosts, if NCCL says.
    pub fn domain_count(&self, ranks: u32, hosts: Option<u32>) -> Option<u32> {
        let without_multi_node_nvlink = hosts.filter(|_| self.variable_with("NCCL_MNNVL_ENABLE", &["0"]).is_some());
        let by_clique = self.clique_size.filter(|&size| size > 0).map(|size| ranks.div_ceil(size));
        self.domains.or(without_multi_node_nvlink).or(by_clique)
    }

    /// Refuses a run on so many `pods` whose data did not cross NVLink within them and RDMA between them, or did not go
    /// through NCCL's standard kernels.
    pub fn check_transport(&self, pods: u32) -> Result<(), Diagnostic> {
        if pods > 1 {
            let without_rdma =
                self.variable_with("NCCL_IB_DISABLE", &["1"]).or(self.variable_with("NCCL_NET", &["Socket"]));
            if let Some(line) = self.socket_line.map(Some).or(without_rdma.map(|variable| variable.line)) {
                return Err(refusal(
                    line,
                    "NCCL used TCP between the hosts, which is not modelled",
                    "measure with RDMA",
                ));
            }
            for (name, value) in UNMODELLED_BETWEEN_PODS {
                if self.variable_with(name, &[value]).is_some() {
                    return Err(self.cannot_follow(name, "which changes NCCL's times in a way that is not modelled"));
                }
            }
        }
        for (name, values) in [("NCCL_P2P_DISABLE", &["1"][..]), ("NCCL_P2P_LEVEL", &["0", "LOC"])] {
            if let Some(Variable { value, line }) = self.variable_with(name, values) {
                let cause = format!("{name} is {value}, so the data did not cross the links between the GPUs");
                return Err(refusal(*line, cause, format!("measure again without {name}")));
            }
        }
        for (line, path) in [
            (self.network_line.filter(|_| pods == 1), "the network within a pod"),
            (self.shared_memory_line, "the host's memory"),
        ] {
            if line.is_some() {
                let cause = format!("NCCL connected some ranks through {path}, which is not modelled");
                return Err(refusal(line, cause, "measure on GPUs that all reach each other over the fabric"));
            }
        }
        if self.symmetric_kernel_line.is_some() {
            return Err(other_kernels(self.symmetric_kernel_line, "symmetric-memory kernels", "-R 2"));
        }
        Ok(())
    }

    /// Works out what the library could use for `collective`, and adds a label for each restriction to `conditions`.
    ///
    /// `wanted` is the user's algorithm, which is taken if the file allows it. `switch_can_reduce` is false for a data
    /// type or an operator that an NVSwitch lacks.
    pub fn tuning(
        &self,
        collective: Collective,
        wanted: Option<Algorithm>,
        switch_can_reduce: bool,
        pods: u32,
        conditions: &mut Vec<String>,
    ) -> Result<Tuning, Diagnostic> {
        let mut tuning = Tuning::with_algorithm(Algorithm::Auto);
        let mut followed = Vec::new();
        // Sends and receives have no algorithm, and choose their protocol by size alone.
        if !collective.is_point_to_point() {
            let protocols = self.enabled("NCCL_PROTO", &PROTOCOLS, collective)?;
            if protocols.len() < PROTOCOLS.len() {
                tuning.framings = protocols.into_iter().filter_map(names::framing).collect();
                followed.push("NCCL_PROTO");
            }
            let is_nvls_disabled = self.variable_with("NCCL_NVLS_ENABLE", &["0"]).is_some();
            let has_simple = tuning.framings.is_empty() || tuning.framings.contains(&Framing::Simple);
            let has_nvls = switch_can_reduce && has_simple && !is_nvls_disabled && !self.lacks_nvls;
            if pods == 1 {
                tuning.algorithm = self.algorithm(collective, wanted, has_nvls)?;
            } else {
                let usable = self.algorithms_between_pods(collective, has_nvls)?;
                let only = usable.first().copied().filter(|_| usable.len() == 1);
                tuning.algorithm = wanted.filter(|wanted| usable.contains(wanted)).or(only).unwrap_or(Algorithm::Auto);
                tuning.algorithms = Some(usable);
            }
            followed.push("NCCL_ALGO");
            if is_nvls_disabled {
                followed.push("NCCL_NVLS_ENABLE");
            }
        }
        for name in ["NCCL_MIN_NRINGS", "NCCL_MIN_NCHANNELS", "NCCL_MIN_CTAS"] {
            if let Some(channels) = self.channels(name)? {
                tuning.min_channels = tuning.min_channels.max(channels);
                followed.push(name);
            }
        }
        for name in ["NCCL_MAX_NRINGS", "NCCL_MAX_NCHANNELS", "NCCL_MAX_CTAS"] {
            if let Some(channels) = self.channels(name)? {
                tuning.max_channels = tuning.max_channels.min(channels);
                followed.push(name);
            }
        }
        self.check_unmodelled(collective, tuning.algorithm)?;
        for name in followed {
            if let Some(variable) = self.variables.get(name) {
                conditions.push(format!("{name}={}", variable.value));
            }
        }
        Ok(tuning)
    }

    /// Lists the algorithms that NCCL could choose among for a collective on several pods.
    fn algorithms_between_pods(&self, collective: Collective, has_nvls: bool) -> Result<Vec<Algorithm>, Diagnostic> {
        let applies = |name: &&str| match *name {
            "tree" => collective == Collective::AllReduce,
            "nvlstree" => collective == Collective::AllReduce && has_nvls,
            "pat" => matches!(collective, Collective::AllGather | Collective::ReduceScatter),
            _ => true,
        };
        let enabled = self.enabled("NCCL_ALGO", &ALGORITHMS, collective)?;
        if enabled.iter().all(|name| names::algorithm_between_pods(name).is_none()) {
            return Err(self.cannot_follow(
                "NCCL_ALGO",
                "which between hosts needs SHARP in the network, and that is not modelled",
            ));
        }
        let usable = Vec::from_iter(enabled.into_iter().filter(applies).filter_map(names::algorithm_between_pods));
        // NCCL falls back to its ring when nothing that is enabled applies.
        Ok(if usable.is_empty() { vec![Algorithm::Ring] } else { usable })
    }

    fn algorithm(
        &self,
        collective: Collective,
        wanted: Option<Algorithm>,
        has_nvls: bool,
    ) -> Result<Algorithm, Diagnostic> {
        let enabled = self.enabled("NCCL_ALGO", &ALGORITHMS, collective)?;
        let mut usable = Vec::from_iter(enabled.into_iter().filter_map(names::algorithm));
        if usable.is_empty() {
            return Err(self.cannot_follow("NCCL_ALGO", "which leaves none of Ring, Tree and NVLS"));
        }
        let is_unrestricted = usable.len() == 3;
        // NCCL has a tree only for all-reduce, and no NVLS for a collective with a root.
        let has_root = matches!(collective, Collective::Broadcast | Collective::Reduce);
        usable.retain(|algorithm| match algorithm {
            Algorithm::Tree => collective == Collective::AllReduce,
            Algorithm::InNetwork => has_nvls && !has_root,
            _ => true,
        });
        if let Some(wanted) = wanted
            && (is_unrestricted || usable.contains(&wanted))
        {
            return Ok(wanted);
        }
        match usable[..] {
            _ if is_unrestricted && has_nvls => Ok(Algorithm::Auto),
            [only] => Ok(only),
            [Algorithm::Ring, .., Algorithm::InNetwork] => Ok(Algorithm::Auto),
            [Algorithm::Tree, Algorithm::InNetwork] => {
                Err(self.cannot_follow("NCCL_ALGO", "and the log does not say which of Tree and NVLS ran"))
            }
            // Within one domain the ring beats the tree. NCCL also falls back to it when nothing enabled applies.
            _ => Ok(Algorithm::Ring),
        }
    }

    /// Returns the values among `known` that a list such as `NCCL_ALGO` leaves enabled for `collective`, in the order
    /// of `known`.
    ///
    /// Parts are separated by `;`, and a later one overrides an earlier one. A part may start with the name of a
    /// collective and `:`. A `^` before its list turns the list into what is disabled.
    fn enabled(
        &self,
        name: &str,
        known: &[&'static str],
        collective: Collective,
    ) -> Result<Vec<&'static str>, Diagnostic> {
        let mut enabled = known.to_vec();
        let Some(variable) = self.variables.get(name) else { return Ok(enabled) };
        for part in variable.value.split(';').filter(|part| !part.trim().is_empty()) {
            let list = match part.split_once(':') {
                Some((function, _)) if names::collective(function) != Some(collective) => continue,
                Some((_, list)) => list.trim(),
                None => part.trim(),
            };
            let is_excluded = list.starts_with('^');
            let listed = Vec::from_iter(list.trim_start_matches('^').split(',').map(bare_name));
            if let Some(unknown) = listed.iter().find(|item| !item.is_empty() && !known.contains(&item.as_str())) {
                return Err(self.cannot_follow(name, &format!("and {unknown:?} is not modelled")));
            }
            enabled = known.to_vec();
            enabled.retain(|value| listed.iter().any(|item| item == value) != is_excluded);
        }
        if enabled.is_empty() {
            return Err(self.cannot_follow(name, "which leaves nothing enabled"));
        }
        Ok(enabled)
    }

    /// Reads a variable that limits the number of channels. To NCCL, a negative value means no limit.
    fn channels(&self, name: &str) -> Result<Option<u32>, Diagnostic> {
        let Some(variable) = self.variables.get(name) else { return Ok(None) };
        let channels: i64 = variable.value.parse().map_err(|_| self.cannot_follow(name, "which is not a number"))?;
        // NCCL has at most 64 channels.
        Ok((channels >= 0).then(|| channels.clamp(1, 64) as u32))
    }

    fn check_unmodelled(&self, collective: Collective, algorithm: Algorithm) -> Result<(), Diagnostic> {
        for (name, scope, defaults) in UNMODELLED {
            let applies = match scope {
                VariableScope::All => true,
                VariableScope::SendsAndReceives => collective.is_point_to_point(),
                VariableScope::Nvls => {
                    !collective.is_point_to_point() && matches!(algorithm, Algorithm::Auto | Algorithm::InNetwork)
                }
            };
            if applies && self.variables.contains_key(name) && self.variable_with(name, defaults).is_none() {
                return Err(self.cannot_follow(name, "which changes NCCL's times in a way that is not modelled"));
            }
        }
        Ok(())
    }

    /// Refuses the variable `name`, which is set. `why` continues the sentence that gives its value.
    fn cannot_follow(&self, name: &str, why: &str) -> Diagnostic {
        let Variable { value, line } = &self.variables[name];
        let remedy = format!("measure again without {name}, or delete it from the file to compare all the same");
        refusal(*line, format!("{name} is {value}, {why}"), remedy)
    }
}

/// Refuses a run that `flag` made use other kernels than NCCL's standard ones.
pub fn other_kernels(line: Option<usize>, kernels: &str, flag: &str) -> Diagnostic {
    let cause = format!("the run used {kernels}, and a software profile describes NCCL's standard kernels");
    refusal(line, cause, format!("measure again without {flag}"))
}
