//! Chooses the pod for a measured system, and works out how many such pods it was.

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::counted;
use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_base::transaction::MAX_ACCELERATORS;
use flitwise_cluster::MAX_RANKS;

use super::diagnostics::refusal;
use super::series::{PodChoice, UserChoices};
use crate::scenario::{Scenario, presets};
use crate::study::fabrics;

/// What `flitwise collective` prints in place of a GPU's name, before the name of its preset or fabric.
pub const SIMULATED: &str = "simulated ";

const NVL72: &str = "gb200-nvl72";
const NVL72_GPUS_PER_HOST: u32 = 4;
const NVL72_HOSTS: u32 = 18;

/// The words in a GPU's name that determine a preset, each with its preset.
const PRESETS: [(&str, &str); 11] = [
    ("GB200", NVL72),
    ("GB300", "gb300-nvl72"),
    ("B200", "dgx-b200"),
    ("B300", "dgx-b300"),
    ("H200", "dgx-h200"),
    ("H100", "dgx-h100"),
    ("H800", "dgx-h800"),
    ("A100", "dgx-a100"),
    ("MI300X", "mi300x"),
    ("MI325X", "mi300x"),
    ("MI355X", "mi355x"),
];

/// The GPUs that are also built into boards of four without a switch, each with the preset that has their links. The
/// name of such a system has the word `mesh4`.
const MESHES: [(&str, &str); 3] = [("A100", "dgx-a100"), ("H100", "dgx-h100"), ("GH200", "dgx-h100")];
pub const MESH_SIZE: u32 = 4;

/// The presets of older GPUs, which were wired in several ways. The name of the GPU does not say which was used.
const WIRINGS: [(&str, &[&str]); 2] = [("V100", &["dgx-1-v100", "dgx-2"]), ("P100", &["dgx-1-p100"])];

/// The GPUs with NVLink whose switches, if they have any, cannot reduce.
const BEFORE_NVLS: [&str; 4] = ["P100", "V100", "A100", "A800"];

/// The GPUs that a collective was measured on.
#[derive(Clone, Copy)]
pub struct System<'a> {
    /// The name of the GPU. It is empty if the file gives none.
    pub name: &'a str,
    pub gpus: u32,
    pub hosts: Option<u32>,
    /// Whether NVLink joined all the GPUs, if the file says.
    pub is_one_domain: Option<bool>,
    /// The number of scale-up domains, if the file says.
    pub domains: Option<u32>,
    /// Whether the hosts are known to have different numbers of ranks.
    pub has_unequal_hosts: bool,
    /// The line that a refusal points to.
    pub line: Option<usize>,
}

/// Returns whether `word` is one of the words of a GPU's name, as `H100` is in `NVIDIA H100 80GB HBM3`.
pub fn is_named(name: &str, word: &str) -> bool {
    name.split([' ', '-', '_']).any(|part| part.eq_ignore_ascii_case(word))
}

/// Returns the word of a GPU's name that tells its model, which is the first with a digit.
pub fn model(name: &str) -> Option<&str> {
    name.split([' ', '-', '_']).find(|word| word.contains(|c: char| c.is_ascii_digit()))
}

/// Returns how many accelerators a preset has.
fn capacity(preset: &str) -> Option<u32> {
    Scenario::default().or(&[("pod.preset", preset)]).for_fabric(None).ok()?.given(&ACCELERATORS)
}

impl System<'_> {
    fn is(&self, word: &str) -> bool {
        is_named(self.name, word)
    }

    /// Returns whether the GPUs are taken for an NVL72, though early drivers call them just `Graphics Device`.
    fn is_unnamed_nvl72(&self) -> bool {
        let fits_hosts = self.hosts.is_none_or(|hosts| self.gpus.div_ceil(hosts) <= NVL72_GPUS_PER_HOST);
        self.name.contains("Graphics Device") && self.gpus > 8 && fits_hosts
    }

    /// Returns whether the GPUs are cards for PCIe slots, which have no NVSwitch and so no preset.
    fn is_card(&self) -> bool {
        self.is("PCIe") || self.is("NVL")
    }

    /// Returns the preset that the GPU's name determines.
    fn preset_by_name(&self) -> Option<&'static str> {
        // Only the DGX-2 has SXM3 modules.
        if self.is("V100") && self.is("SXM3") {
            return Some("dgx-2");
        }
        PRESETS
            .iter()
            .find(|(word, _)| self.is(word) && !self.is_card() && !self.is("mesh4"))
            .map(|&(_, preset)| preset)
    }

    /// Returns whether NCCL cannot use NVLS here, whatever it is told. It never does on two ranks.
    pub fn lacks_nvls(&self) -> bool {
        self.gpus <= 2 || self.is("mesh4") || BEFORE_NVLS.iter().any(|model| self.is(model))
    }

    /// Says whether the hosts are trays of NVL72 racks, so that several of them make one pod.
    pub fn is_in_racks(&self, given: &UserChoices) -> bool {
        let user_chose_rack =
            model(self.name).is_none() && given.preset.as_ref().is_some_and(|preset| preset.ends_with("nvl72"));
        let has_trays = self.hosts.is_none_or(|hosts| self.gpus.div_ceil(hosts) <= NVL72_GPUS_PER_HOST);
        (self.is("GB200") || self.is("GB300") || self.is_unnamed_nvl72() || user_chose_rack) && has_trays
    }

    /// Returns the number of pods that the ranks were in. A guess adds to `warnings`.
    pub fn pods(&self, given: &UserChoices, warnings: &mut Vec<String>) -> Result<u32, Diagnostic> {
        let Self { gpus, line, .. } = *self;
        let hosts = self.hosts.unwrap_or(1);
        let pods = match given.pods.or(self.domains) {
            Some(pods) => pods,
            None if self.is_one_domain == Some(true) => 1,
            None if !self.is_in_racks(given) => hosts,
            None if hosts > NVL72_HOSTS => {
                let racks = hosts.div_ceil(NVL72_HOSTS);
                warnings
                    .push(format!("{hosts} hosts are taken for {racks} racks; if they were more, set `cluster.pods`"));
                racks
            }
            None if self.is_one_domain.is_none() || hosts == 1 => 1,
            None => {
                let cause = format!(
                    "NCCL used the network among these {hosts} hosts, and the log does not say how many \
                     NVLink domains they were"
                );
                return Err(refusal(line, cause, "give their number with `--set cluster.pods=N`"));
            }
        };
        if pods > self.hosts.unwrap_or(gpus) {
            let measured = self.hosts.map_or_else(|| counted(gpus, "rank"), |hosts| counted(hosts, "host"));
            let cause = format!("`cluster.pods` is {pods}, and the run had only {measured}");
            return Err(refusal(line, cause, "leave it out, since here it is the number of pods that were measured"));
        }
        if pods > 1 && (!gpus.is_multiple_of(pods) || self.has_unequal_hosts) {
            let cause = format!("the {gpus} ranks are not divided equally among their {pods} pods");
            return Err(refusal(
                line,
                cause,
                "measure with the same number of GPUs in each, since all the pods of a cluster are alike",
            ));
        }
        if gpus > MAX_RANKS {
            let cause = format!("the {gpus} ranks are more than the {MAX_RANKS} that a cluster can have");
            return Err(refusal(line, cause, "give measurements of a smaller cluster"));
        }
        Ok(pods.max(1))
    }

    /// Returns the kind of pod to simulate, of which there are so many `pods`. A guess adds to `warnings`.
    pub fn pod(&self, pods: u32, given: &UserChoices, warnings: &mut Vec<String>) -> Result<PodChoice, Diagnostic> {
        let simulated = self.name.strip_prefix(SIMULATED);
        let mesh = MESHES.iter().find(|(word, _)| self.is(word) && self.is("mesh4") && self.gpus == MESH_SIZE * pods);
        let pod = match (simulated, mesh) {
            _ if given.has_pod => PodChoice::Scenario,
            (Some(name), _) => self.simulated_pod(name)?,
            (None, Some((_, preset))) => PodChoice::Mesh(preset),
            (None, None) => PodChoice::Preset(self.preset(warnings)?),
        };
        let preset = match pod {
            PodChoice::Preset(preset) => Some(preset),
            _ => given.preset.as_deref().filter(|_| !given.resizes_preset),
        };
        let in_pod = self.gpus / pods;
        let ranks = if pods > 1 { format!("{in_pod} ranks of each pod") } else { format!("{in_pod} ranks") };
        let remedy = "if they were in several pods, give their number with `--set cluster.pods=N`";
        if let Some(preset) = preset.filter(|_| simulated.is_none())
            && let Some(capacity) = capacity(preset).filter(|&capacity| capacity < in_pod)
        {
            return Err(refusal(
                self.line,
                format!("the {ranks} are more than the {capacity} of one {preset}"),
                remedy,
            ));
        }
        if in_pod > MAX_ACCELERATORS {
            return Err(refusal(
                self.line,
                format!("the {ranks} are more than the {MAX_ACCELERATORS} that a pod can have"),
                remedy,
            ));
        }
        Ok(pod)
    }

    fn simulated_pod(&self, name: &str) -> Result<PodChoice, Diagnostic> {
        if let Some(preset) = presets().find(|preset| preset.key() == "pod.preset" && preset.name() == name) {
            return Ok(PodChoice::Preset(preset.name()));
        }
        fabrics().find(|&fabric| fabric == name).map(PodChoice::Fabric).ok_or_else(|| self.no_preset())
    }

    fn preset(&self, warnings: &mut Vec<String>) -> Result<&'static str, Diagnostic> {
        let Self { name, gpus, .. } = *self;
        if let Some(preset) = self.preset_by_name() {
            return Ok(preset);
        }
        if self.is_unnamed_nvl72() {
            warnings.push(format!("the GPUs are not named; {gpus} of them are taken for a GB200 NVL72"));
            return Ok(NVL72);
        }
        if let Some((_, presets)) = WIRINGS.iter().find(|(word, _)| self.is(word) && !self.is_card()) {
            let cause =
                format!("{gpus} x {name} can be wired in several ways, and the file does not say how they were");
            let choices = Vec::from_iter(presets.iter().map(|preset| format!("`--set pod.preset={preset}`")));
            let remedy = format!("give {}, or describe the pod with --scenario", choices.join(" or "));
            return Err(refusal(self.line, cause, remedy));
        }
        Err(self.no_preset())
    }

    fn no_preset(&self) -> Diagnostic {
        let cause = match self.name {
            "" => "the file does not name its GPUs, so no preset can be chosen".into(),
            name => format!("there is no preset for the system {name:?}"),
        };
        let remedy = "name one of `flitwise presets` with `--set pod.preset=NAME`, or describe the pod with --scenario";
        refusal(self.line, cause, remedy)
    }
}
